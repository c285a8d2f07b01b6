# The example to copy. Its format: https://rattler-build.prefix.dev/latest/reference/recipe_file/
package:
  name: cuda-hello
  version: "1.0.0"

source:
  path: src

build:
  number: 0  # the least: a build takes the next that the channel has free
  script: |
    targets=()
    for architecture in ${{ cuda_architectures | replace(".", "") }}; do
      targets+=(-gencode "arch=compute_$architecture,code=sm_$architecture")
    done
    # With PTX for the last, the driver can compile it for chips that are newer still.
    targets+=(-gencode "arch=compute_$architecture,code=compute_$architecture")
    mkdir -p "$PREFIX/bin"
    nvcc -O2 "${targets[@]}" hello.cu -o "$PREFIX/bin/cuda-hello"

requirements:
  build:
  - ${{ compiler("cuda") }}
  - ${{ compiler("cxx") }}
  - ${{ stdlib("c") }}
  ignore_run_exports:
    # The CUDA runtime is linked in, so the package installs beside any other CUDA version.
    by_name: [cuda-version]

tests:
- requirements:
    run: ["cuda-cuobjdump ${{ cuda_compiler_version }}.*"]
  script: |
    cuobjdump --list-elf "$PREFIX/bin/cuda-hello" > compiled.txt
    for architecture in ${{ cuda_architectures | replace(".", "") }}; do
      grep "sm_$architecture" compiled.txt
    done
    # The builder may have no GPU, or another chip than the jobs get.
    cuda-hello > said.txt || true
    grep -E "1048576 of 1048576|no working GPU|built for other chips" said.txt

about:
  summary: Launches a CUDA kernel on every GPU and checks its result.

extra:
  example: cuda-farm run run_script -p CondaPackages=cuda-hello -p Command=cuda-hello
