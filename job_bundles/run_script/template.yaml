specificationVersion: jobtemplate-2023-09
name: "{{Param.JobName}}"
description: Runs your own program, once or as a sweep, and keeps its checkpoints and outputs.

parameterDefinitions:
- name: CodeDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ""
  description: The folder that the command runs in.
  userInterface: {control: CHOOSE_DIRECTORY, label: Code folder, groupLabel: Program}
- name: Command
  type: STRING
  description: >-
    Such as `python train.py --lr 3e-4`. No shell reads it. {output}, {checkpoint} and {data} stand
    for those folders.
  userInterface: {control: LINE_EDIT, label: Command, groupLabel: Program}
- name: JobName
  type: STRING
  default: Run script
  minLength: 1
  maxLength: 128
  description: The job's name in the monitor and the report.
  userInterface: {control: LINE_EDIT, label: Job name, groupLabel: Program}
- name: Variables
  type: STRING
  default: ""
  description: Environment variables, as NAME=VALUE separated by spaces.
  userInterface: {control: LINE_EDIT, label: Variables, groupLabel: Program}
- name: Secrets
  type: STRING
  default: ""
  description: Variables to fetch from Secrets Manager, as NAME=SECRET separated by spaces.
  userInterface: {control: LINE_EDIT, label: Secrets, groupLabel: Program}

- name: CondaPackages
  type: STRING
  default: python=3.12 pip numpy pytorch mpi4py mpich
  description: The conda packages that the program needs, separated by spaces.
  userInterface: {control: LINE_EDIT, label: Conda packages, groupLabel: Packages}
- name: Requirements
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: ""
  description: A pip requirements file, installed over the conda packages.
  userInterface:
    control: CHOOSE_INPUT_FILE
    label: Pip requirements
    groupLabel: Packages
    fileFilters: [{label: Requirements, patterns: ["*.txt"]}, {label: All files, patterns: ["*"]}]

- name: DataDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ""
  description: A folder to upload, which the program finds in DATA_DIR.
  userInterface: {control: CHOOSE_DIRECTORY, label: Data folder, groupLabel: Data and outputs}
- name: DataUri
  type: STRING
  default: ""
  description: An s3:// prefix to fetch into DATA_DIR instead.
  userInterface: {control: LINE_EDIT, label: Data in S3, groupLabel: Data and outputs}
- name: OutputDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: OUT
  default: output
  description: Where the summary, the report and each trial's files go.
  userInterface: {control: CHOOSE_DIRECTORY, label: Output folder, groupLabel: Data and outputs}

- name: SweepFile
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: ""
  description: A grid or a random sample of values. Each trial gets its own as --name value.
  userInterface:
    control: CHOOSE_INPUT_FILE
    label: Sweep file
    groupLabel: Sweep
    fileFilters: [{label: YAML, patterns: ["*.yaml", "*.yml"]}, {label: All files, patterns: ["*"]}]
- name: Workers
  type: INT
  default: 1
  minValue: 1
  maxValue: 1000
  description: How many workers share the sweep's trials.
  userInterface: {control: SPIN_BOX, label: Workers, groupLabel: Sweep}
- name: GpuMemoryPerTrialGiB
  type: FLOAT
  default: 0
  minValue: 0
  description: What one trial needs, so that several can share a card. 0 gives each a whole card.
  userInterface: {control: SPIN_BOX, label: GPU memory a trial (GiB), groupLabel: Sweep}
- name: CoresPerTrial
  type: FLOAT
  default: 1
  minValue: 0.01
  description: The least share of the cores for one trial, or for each of its ranks.
  userInterface: {control: SPIN_BOX, label: Cores a trial, groupLabel: Sweep}
- name: RamPerTrialGiB
  type: FLOAT
  default: 0
  minValue: 0
  description: The RAM that one trial needs. 0 goes by the trials so far.
  userInterface: {control: SPIN_BOX, label: RAM a trial (GiB), groupLabel: Sweep}

- name: Device
  type: STRING
  default: auto
  allowedValues: [auto, cpu]
  description: cpu hides the worker's GPUs from the program.
  userInterface: {control: DROPDOWN_LIST, label: Device, groupLabel: GPUs}
- name: Ranks
  type: INT
  default: 1
  minValue: 1
  maxValue: 512
  description: How many processes to start, each with a GPU of its own.
  userInterface: {control: SPIN_BOX, label: Ranks, groupLabel: GPUs}
- name: Launcher
  type: STRING
  default: auto
  allowedValues: [auto, torchrun, mpi]
  description: auto is torchrun, unless the script imports mpi4py or there is no PyTorch.
  userInterface: {control: DROPDOWN_LIST, label: Launcher, groupLabel: GPUs}

- name: MaxHours
  type: FLOAT
  default: 0
  minValue: 0
  description: Stops the run after this long, ready to resume. 0 sets no limit.
  userInterface: {control: SPIN_BOX, label: Most hours, groupLabel: Checkpoints}
- name: CheckpointSeconds
  type: FLOAT
  default: 60
  minValue: 0.1
  description: How often CHECKPOINT_DIR is synced.
  userInterface: {control: SPIN_BOX, label: Sync every (seconds), groupLabel: Checkpoints}
- name: Resume
  type: STRING
  default: ""
  description: The ID of an earlier job to continue.
  userInterface: {control: LINE_EDIT, label: Job to resume, groupLabel: Checkpoints}

- name: Runtime
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: worker.pyz
  userInterface: {control: HIDDEN}

steps:
- name: Run
  # Every step asks for the same host. The last two then find it warm, and never have to solve
  # CUDA packages on a worker with no driver.
  hostRequirements:
    amounts:
    - {name: amount.worker.gpu, min: 1}
    attributes:
    - {name: attr.worker.os.family, anyOf: [linux]}
  parameterSpace:
    taskParameterDefinitions:
    - {name: Worker, type: INT, range: "1-{{Param.Workers}}"}
  script:
    actions:
      onRun:
        command: python3
        args:
        - "{{Param.Runtime}}"
        - run
        - Session={{Session.WorkingDirectory}}
        - Worker={{Task.Param.Worker}}
        - CodeDir={{Param.CodeDir}}
        - Command={{Param.Command}}
        - JobName={{Param.JobName}}
        - Variables={{Param.Variables}}
        - Secrets={{Param.Secrets}}
        - Requirements={{Param.Requirements}}
        - DataDir={{Param.DataDir}}
        - DataUri={{Param.DataUri}}
        - OutputDir={{Param.OutputDir}}
        - SweepFile={{Param.SweepFile}}
        - Workers={{Param.Workers}}
        - GpuMemoryPerTrialGiB={{Param.GpuMemoryPerTrialGiB}}
        - CoresPerTrial={{Param.CoresPerTrial}}
        - RamPerTrialGiB={{Param.RamPerTrialGiB}}
        - Device={{Param.Device}}
        - Ranks={{Param.Ranks}}
        - Launcher={{Param.Launcher}}
        - MaxHours={{Param.MaxHours}}
        - CheckpointSeconds={{Param.CheckpointSeconds}}
        - Resume={{Param.Resume}}
        cancelation: {mode: NOTIFY_THEN_TERMINATE, notifyPeriodInSeconds: 120}

- name: Report
  dependencies: [{dependsOn: Run}]
  hostRequirements:
    amounts:
    - {name: amount.worker.gpu, min: 1}
    attributes:
    - {name: attr.worker.os.family, anyOf: [linux]}
  script:
    actions:
      onRun:
        command: python3
        args: ["{{Param.Runtime}}", report, "{{Param.OutputDir}}"]

# A failed task uploads nothing, so the job may fail only after the report has gone up.
- name: Outcome
  dependencies: [{dependsOn: Report}]
  hostRequirements:
    amounts:
    - {name: amount.worker.gpu, min: 1}
    attributes:
    - {name: attr.worker.os.family, anyOf: [linux]}
  script:
    actions:
      onRun:
        command: python3
        args: ["{{Param.Runtime}}", check, "{{Param.OutputDir}}"]
