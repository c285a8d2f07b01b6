specificationVersion: jobtemplate-2023-09
name: GPU test
description: Shows the GPUs and the host of one worker, and fails if it has no working GPU.

parameterDefinitions:
- name: ScriptDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: scripts
  userInterface: {control: HIDDEN}

steps:
- name: GpuTest
  hostRequirements:
    amounts:
    - {name: amount.worker.gpu, min: 1}
    attributes:
    - {name: attr.worker.os.family, anyOf: [linux]}
  script:
    actions:
      onRun:
        command: python3
        args: [-u, "{{Param.ScriptDir}}/gpu_report.py"]
        timeout: 300
