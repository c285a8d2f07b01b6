package:
  name: nerfstudio
  version: "1.1.5"  # and its hash is in sources.txt

build:
  number: 0
  script: |
    env -u PIP_NO_INDEX "$PYTHON" -m pip install --no-deps --no-compile --only-binary :all: \
      --require-hashes -r "$RECIPE_DIR/sources.txt"
    "$PYTHON" "$RECIPE_DIR/mend_nerfstudio.py" "$SP_DIR"
    # These need libraries that splatfacto doesn't, or an old COLMAP.
    rm "$PREFIX"/bin/{ns-dev-*,ns-download-data,ns-install-cli,ns-process-data,viser-*}

requirements:
  host:
  - python 3.13.*
  - pip
  run:
  - python
  - gsplat 1.5.3.*  # build that first: it brings PyTorch
  - pytorch 2.10.*
  - appdirs
  - imageio
  - jaxtyping
  - matplotlib-base
  - msgspec
  - numpy
  - packaging
  - pathos
  - pillow
  - psutil
  - py-opencv 4.* headless*
  - pyquaternion
  - pyyaml
  - requests
  - rich
  - scikit-image
  - scikit-learn
  - scipy
  - splines
  - tensorboard
  - tensorly
  - torchmetrics
  - tqdm
  - trimesh
  - typing_extensions
  - tyro 0.9.*
  - websockets >=11,<17  # viser uses its legacy server
  run_constraints:
  # This package holds their files.
  - nerfacc <0a0
  - pytorch-msssim <0a0
  - viser <0a0

tests:
- script:
  - ns-train splatfacto --help > /dev/null
  - ns-export gaussian-splat --help > /dev/null
  - python check_nerfstudio.py
  files:
    recipe: [check_nerfstudio.py]

about:
  summary: nerfstudio's splatfacto and its export, for PyTorch 2.10 and gsplat 1.5.3.
  license: Apache-2.0 AND MIT

extra:
  example: cuda-farm run gsplat_pipeline -p InputVideoFile=garden.mov -p Trainer=nerfstudio
