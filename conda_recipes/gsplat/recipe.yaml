context:
  version: "1.5.3"  # and its hash is in sources.txt
  pytorch: pytorch 2.10.* cuda${{ cuda_compiler_version | replace(".", "") }}*

package:
  name: gsplat
  version: ${{ version }}

build:
  number: 0
  script:
    file: build.sh
    env:
      CUDA_ARCHITECTURES: ${{ cuda_architectures }}

requirements:
  build:
  - ${{ compiler("c") }}
  - ${{ compiler("cxx") }}
  - ${{ compiler("cuda") }}
  - ${{ stdlib("c") }}
  - ninja
  host:
  - python
  - pip
  - setuptools
  - ${{ pytorch }}
  - cuda-version ${{ cuda_compiler_version }}.*
  - cuda-cudart-dev
  # PyTorch's headers include these.
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  run:
  - python
  - ${{ pytorch }}
  - jaxtyping
  - numpy
  - packaging  # which gsplat imports and doesn't declare
  - rich >=12
  - typing_extensions

tests:
- requirements:
    run: ["cuda-cuobjdump ${{ cuda_compiler_version }}.*"]
  files:
    recipe: [check_gsplat.py]
  script: python check_gsplat.py ${{ cuda_architectures }}

about:
  summary: gsplat with its CUDA kernels compiled ahead of time, and two faults mended.
  license: Apache-2.0
  license_file: gsplat-${{ version }}/LICENSE

extra:
  example: cuda-farm run gsplat_pipeline -p InputVideoFile=garden.mov
