# Generated from bundle.yaml. `python -m cuda_farm.project.generate` replaces any edit.
specificationVersion: jobtemplate-2023-09
name: '{{Param.JobName}}'
description: Runs your own program, once or as a sweep, and keeps its checkpoints and outputs.
parameterDefinitions:
- name: CodeDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  description: The folder that the command runs in.
  userInterface:
    control: CHOOSE_DIRECTORY
    label: Code folder
    groupLabel: Program
- name: Command
  type: STRING
  description: Such as `python train.py --lr 3e-4`. No shell reads it. {output}, {checkpoint} and {data}
    stand for those folders.
  userInterface:
    control: LINE_EDIT
    label: Command
    groupLabel: Program
- name: JobName
  type: STRING
  minLength: 1
  maxLength: 128
  default: Run script
  description: The job's name in the monitor and the report.
  userInterface:
    control: LINE_EDIT
    label: Job name
    groupLabel: Program
- name: Variables
  type: STRING
  default: ''
  description: Environment variables, as NAME=VALUE separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Variables
    groupLabel: Program
- name: Secrets
  type: STRING
  default: ''
  description: Variables to fetch from Secrets Manager, as NAME=SECRET separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Secrets
    groupLabel: Program
- name: Metrics
  type: STRING
  default: ''
  description: Metrics that the program only prints, as quoted NAME=REGEX separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Printed metrics
    groupLabel: Program
- name: CondaPackages
  type: STRING
  default: python=3.12 pip numpy pytorch[build=cuda*] mpi4py mpich
  description: The conda packages that the program needs, separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Conda packages
    groupLabel: Packages
- name: Requirements
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: ''
  description: A pip file, installed over the conda packages, or a pyproject.toml, uv.lock or environment.yml.
  userInterface:
    control: CHOOSE_INPUT_FILE
    fileFilters:
    - label: Requirements
      patterns:
      - '*.txt'
      - '*.toml'
      - '*.lock'
      - '*.yml'
      - '*.yaml'
    - label: All files
      patterns:
      - '*'
    label: Requirements
    groupLabel: Packages
- name: Extras
  type: STRING
  default: ''
  description: The project's optional dependencies to install, separated by spaces.
  userInterface:
    control: LINE_EDIT
    label: Extras
    groupLabel: Packages
- name: Image
  type: STRING
  default: ''
  description: A container image to run the command in, named as for `docker pull`.
  userInterface:
    control: LINE_EDIT
    label: Container image
    groupLabel: Packages
- name: DataDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  description: A folder to upload, which the program finds in DATA_DIR.
  userInterface:
    control: CHOOSE_DIRECTORY
    label: Data folder
    groupLabel: Data and outputs
- name: DataUri
  type: STRING
  default: ''
  description: An s3:// prefix to fetch into DATA_DIR instead.
  userInterface:
    control: LINE_EDIT
    label: Data in S3
    groupLabel: Data and outputs
- name: DataFrom
  type: STRING
  default: ''
  description: The output of an earlier job that DATA_DIR holds, as JOB:PATH.
  userInterface:
    control: HIDDEN
- name: OutputDir
  type: PATH
  objectType: DIRECTORY
  dataFlow: OUT
  default: output
  description: Where the summary, the report and each trial's files go.
  userInterface:
    control: CHOOSE_DIRECTORY
    label: Output folder
    groupLabel: Data and outputs
- name: SweepFile
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: ''
  description: The values to try, in our format or that of Weights & Biases.
  userInterface:
    control: CHOOSE_INPUT_FILE
    fileFilters:
    - label: YAML
      patterns:
      - '*.yaml'
      - '*.yml'
    - label: All files
      patterns:
      - '*'
    label: Sweep file
    groupLabel: Sweep
- name: Workers
  type: INT
  minValue: 1
  maxValue: 1000
  default: 1
  description: How many workers share the sweep's trials.
  userInterface:
    control: SPIN_BOX
    label: Workers
    groupLabel: Sweep
- name: GpuMemoryPerTrialGiB
  type: FLOAT
  minValue: 0
  default: 0
  description: What one trial needs, so that several can share a card. 0 gives each a whole card.
  userInterface:
    control: SPIN_BOX
    label: GPU memory a trial (GiB)
    groupLabel: Sweep
- name: CoresPerTrial
  type: FLOAT
  minValue: 0.01
  default: 1
  description: The least share of the cores for one trial, or for each of its ranks.
  userInterface:
    control: SPIN_BOX
    label: Cores a trial
    groupLabel: Sweep
- name: RamPerTrialGiB
  type: FLOAT
  minValue: 0
  default: 0
  description: The RAM that one trial needs. 0 goes by the trials so far.
  userInterface:
    control: SPIN_BOX
    label: RAM a trial (GiB)
    groupLabel: Sweep
- name: Device
  type: STRING
  allowedValues:
  - auto
  - cpu
  default: auto
  description: cpu hides the worker's GPUs from the program.
  userInterface:
    control: DROPDOWN_LIST
    label: Device
    groupLabel: GPUs
- name: Ranks
  type: INT
  minValue: 1
  maxValue: 512
  default: 1
  description: How many processes to start, each with a GPU of its own.
  userInterface:
    control: SPIN_BOX
    label: Ranks
    groupLabel: GPUs
- name: Launcher
  type: STRING
  allowedValues:
  - auto
  - torchrun
  - mpi
  default: auto
  description: auto is torchrun, unless the script imports mpi4py or there is no PyTorch.
  userInterface:
    control: DROPDOWN_LIST
    label: Launcher
    groupLabel: GPUs
- name: Nodes
  type: INT
  minValue: 1
  maxValue: 64
  default: 1
  description: How many of your own machines run the program, each with Ranks. Set Workers to match.
  userInterface:
    control: SPIN_BOX
    label: Nodes
    groupLabel: GPUs
- name: NodeWaitMinutes
  type: FLOAT
  minValue: 0.001
  default: 10
  description: How long a node waits for the others before it frees its machine. It tries three times.
  userInterface:
    control: SPIN_BOX
    label: Wait for nodes (minutes)
    groupLabel: GPUs
- name: MaxHours
  type: FLOAT
  minValue: 0
  default: 0
  description: Stops the run after this long, ready to resume. 0 sets no limit.
  userInterface:
    control: SPIN_BOX
    label: Most hours
    groupLabel: Checkpoints
- name: MaxCost
  type: FLOAT
  minValue: 0
  default: 0
  description: Stops the run before its workers have cost more dollars, ready to resume. It needs UsdPerHour.
    0 sets no limit.
  userInterface:
    control: SPIN_BOX
    label: Most dollars
    groupLabel: Overnight
- name: UsdPerHour
  type: FLOAT
  minValue: 0
  default: 0
  description: What one worker costs in an hour, for MaxCost. 0 is unknown.
  userInterface:
    control: SPIN_BOX
    label: Dollars a worker hour
    groupLabel: Overnight
- name: StallMinutes
  type: FLOAT
  minValue: 0
  default: 0
  description: Restarts a trial that has made no progress for this long, even one that is only suspected
    of hanging. With 0, one that does nothing at all is restarted after 30.
  userInterface:
    control: SPIN_BOX
    label: Restart a stall after (minutes)
    groupLabel: Overnight
- name: HoldMinutes
  type: FLOAT
  minValue: 0
  default: 0
  description: Keeps the worker of a failed trial for this long, for `cuda-farm exec`.
  userInterface:
    control: SPIN_BOX
    label: Hold a failure (minutes)
    groupLabel: Overnight
- name: CheckpointSeconds
  type: FLOAT
  minValue: 0.1
  default: 60
  description: How often what the program has written is stored.
  userInterface:
    control: SPIN_BOX
    label: Sync every (seconds)
    groupLabel: Checkpoints
- name: Resume
  type: STRING
  default: ''
  description: The ID of an earlier job to continue.
  userInterface:
    control: LINE_EDIT
    label: Job to resume
    groupLabel: Checkpoints
- name: OnResume
  type: STRING
  default: ''
  description: Arguments that are added only when a checkpoint was restored. {latest} stands for its newest
    save.
  userInterface:
    control: LINE_EDIT
    label: Arguments on resume
    groupLabel: Checkpoints
- name: AutoResume
  type: STRING
  allowedValues:
  - 'true'
  - 'false'
  default: 'true'
  description: Has Transformers, Lightning, Keras, Stable-Baselines3 and Ultralytics save and continue,
    in a script that doesn't ask them to.
  userInterface:
    control: CHECK_BOX
    label: Resume frameworks
    groupLabel: Checkpoints
- name: SpeedUp
  type: STRING
  allowedValues:
  - 'true'
  - 'false'
  default: 'false'
  description: Has a Stable-Baselines3 script train small networks and step Atari games faster.
  userInterface:
    control: CHECK_BOX
    label: Speed up Stable-Baselines3
    groupLabel: Program
- name: OnSpot
  type: STRING
  allowedValues:
  - 'true'
  - 'false'
  default: 'false'
  description: Whether the job may run on a worker that AWS can take back.
  userInterface:
    control: HIDDEN
- name: WorkDir
  type: STRING
  default: ''
  description: Where in CodeDir the command runs.
  userInterface:
    control: HIDDEN
- name: Commit
  type: STRING
  default: ''
  description: The code's git commit, followed by -dirty if a tracked file differs from it.
  userInterface:
    control: HIDDEN
- name: BatchJob
  type: STRING
  default: ''
  description: 'What the command''s #SBATCH lines ask for, as JSON.'
  userInterface:
    control: HIDDEN
- name: Runtime
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: worker.pyz
  userInterface:
    control: HIDDEN
- name: Data1
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data2
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data3
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data4
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data5
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data6
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data7
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: Data8
  type: PATH
  objectType: DIRECTORY
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
- name: MoreParameters
  type: PATH
  objectType: FILE
  dataFlow: IN
  default: ''
  userInterface:
    control: HIDDEN
steps:
- name: Run
  hostRequirements:
    amounts:
    - name: amount.worker.gpu
      min: 1
    attributes:
    - name: attr.worker.os.family
      anyOf:
      - linux
  parameterSpace:
    taskParameterDefinitions:
    - name: Worker
      type: INT
      range: 1-{{Param.Workers}}
  script:
    actions:
      onRun:
        command: python3
        args:
        - '{{Param.Runtime}}'
        - run
        - Session={{Session.WorkingDirectory}}
        - Bundle=run_script
        - CodeDir={{Param.CodeDir}}
        - Command={{Param.Command}}
        - JobName={{Param.JobName}}
        - Variables={{Param.Variables}}
        - Secrets={{Param.Secrets}}
        - Metrics={{Param.Metrics}}
        - CondaPackages={{Param.CondaPackages}}
        - Requirements={{Param.Requirements}}
        - Extras={{Param.Extras}}
        - Image={{Param.Image}}
        - DataDir={{Param.DataDir}}
        - DataUri={{Param.DataUri}}
        - DataFrom={{Param.DataFrom}}
        - OutputDir={{Param.OutputDir}}
        - SweepFile={{Param.SweepFile}}
        - Workers={{Param.Workers}}
        - GpuMemoryPerTrialGiB={{Param.GpuMemoryPerTrialGiB}}
        - CoresPerTrial={{Param.CoresPerTrial}}
        - RamPerTrialGiB={{Param.RamPerTrialGiB}}
        - Device={{Param.Device}}
        - Ranks={{Param.Ranks}}
        - Launcher={{Param.Launcher}}
        - Nodes={{Param.Nodes}}
        - NodeWaitMinutes={{Param.NodeWaitMinutes}}
        - MaxHours={{Param.MaxHours}}
        - MaxCost={{Param.MaxCost}}
        - UsdPerHour={{Param.UsdPerHour}}
        - StallMinutes={{Param.StallMinutes}}
        - HoldMinutes={{Param.HoldMinutes}}
        - CheckpointSeconds={{Param.CheckpointSeconds}}
        - Resume={{Param.Resume}}
        - OnResume={{Param.OnResume}}
        - AutoResume={{Param.AutoResume}}
        - SpeedUp={{Param.SpeedUp}}
        - OnSpot={{Param.OnSpot}}
        - WorkDir={{Param.WorkDir}}
        - Commit={{Param.Commit}}
        - BatchJob={{Param.BatchJob}}
        - Data1={{Param.Data1}}
        - Data2={{Param.Data2}}
        - Data3={{Param.Data3}}
        - Data4={{Param.Data4}}
        - Data5={{Param.Data5}}
        - Data6={{Param.Data6}}
        - Data7={{Param.Data7}}
        - Data8={{Param.Data8}}
        - MoreParameters={{Param.MoreParameters}}
        - Steps=Run,Report,Outcome
        - Worker={{Task.Param.Worker}}
        cancelation:
          mode: NOTIFY_THEN_TERMINATE
          notifyPeriodInSeconds: 120
- name: Report
  dependencies:
  - dependsOn: Run
  hostRequirements:
    amounts:
    - name: amount.worker.gpu
      min: 1
    attributes:
    - name: attr.worker.os.family
      anyOf:
      - linux
  script:
    actions:
      onRun:
        command: python3
        args:
        - '{{Param.Runtime}}'
        - report
        - '{{Param.OutputDir}}'
- name: Outcome
  dependencies:
  - dependsOn: Report
  hostRequirements:
    amounts:
    - name: amount.worker.gpu
      min: 1
    attributes:
    - name: attr.worker.os.family
      anyOf:
      - linux
  script:
    actions:
      onRun:
        command: python3
        args:
        - '{{Param.Runtime}}'
        - check
        - '{{Param.OutputDir}}'
