# Own machines have none of the service's conda commands. `machine join` gave them rattler instead.
environment:
  name: Conda
  script:
    actions:
      onEnter:
        command: bash
        args:
        - -c
        - exec "${CUDA_FARM_MACHINE_PYTHON:?Join this machine with cuda-farm.}" -I "$@"
        - bash
        - "{{Env.File.Enter}}"
        - "{{Param.CondaPackages}}"
        - "{{Param.CondaChannels}}"
        - "{{Param.CondaRefreshMinutes}}"
    embeddedFiles:
    - name: Enter
      type: TEXT
      data: |
