model: sentence-transformers/all-MiniLM-L6-v2
training:
  epochs: 1
  lr: 1.0e-4
hydra:
  run:
    dir: outputs/hydra
