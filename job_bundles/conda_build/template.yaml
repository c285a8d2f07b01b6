# Generated from bundle.yaml. `python -m cuda_farm.project.generate` replaces any edit.
specificationVersion: jobtemplate-2023-09
name: '{{Param.JobName}}'
description: Builds a conda recipe, tests it and publishes it. Submit it to the build queue.
parameterDefinitions:
- name: RecipeDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  description: The folder that holds the recipe, and any source that it names by path.
  userInterface:
    control: CHOOSE_DIRECTORY
    label: Recipe folder
    groupLabel: Recipe
- name: RecipeFile
  type: STRING
  default: recipe.yaml
  minLength: 1
  description: Where the recipe is in that folder.
  userInterface:
    control: LINE_EDIT
    label: Recipe file
    groupLabel: Recipe
- name: CudaArchitectures
  type: STRING
  default: 8.6 8.9
  description: The compute capabilities to compile for. The recipe gets them as cuda_architectures.
  userInterface:
    control: LINE_EDIT
    label: CUDA architectures
    groupLabel: Recipe
- name: JobName
  type: STRING
  minLength: 1
  maxLength: 128
  default: Conda build
  description: The job's name in the monitor.
  userInterface:
    control: LINE_EDIT
    label: Job name
    groupLabel: Recipe
- name: Channel
  type: STRING
  default: ''
  description: Where to publish, as s3://BUCKET/FOLDER or a folder. Empty means the farm's channel.
  userInterface:
    control: LINE_EDIT
    label: Publish to
    groupLabel: Channels
- name: DependencyChannels
  type: STRING
  default: conda-forge
  description: Where to look for dependencies after that channel, separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Dependencies from
    groupLabel: Channels
- name: Runtime
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: worker.pyz
  userInterface:
    control: HIDDEN
- name: ScriptDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: scripts
  userInterface:
    control: HIDDEN
steps:
- name: Build
  hostRequirements:
    attributes:
    - name: attr.worker.os.family
      anyOf:
      - linux
    - name: attr.worker.cpu.arch
      anyOf:
      - x86_64
  script:
    actions:
      onRun:
        command: python3
        args:
        - '{{Param.Runtime}}'
        - tool
        - '{{Param.ScriptDir}}/tools.txt'
        - '{{Param.ScriptDir}}/build_package.py'
        - Session={{Session.WorkingDirectory}}
        - RecipeDir={{Param.RecipeDir}}
        - RecipeFile={{Param.RecipeFile}}
        - CudaArchitectures={{Param.CudaArchitectures}}
        - Channel={{Param.Channel}}
        - DependencyChannels={{Param.DependencyChannels}}
