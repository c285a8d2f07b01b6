# Gives each job the conda packages that it names, with the commands that Deadline Cloud provides
# on its workers. Parameters travel as arguments, so no shell reads them.
specificationVersion: environment-2023-09
parameterDefinitions:
- name: CondaPackages
  type: STRING
  default: ""
  description: The conda packages that the job needs, separated by spaces.
  userInterface: {control: LINE_EDIT, label: Conda packages}
- name: CondaChannels
  type: STRING
  default: CHANNELS
  description: The channels to search, in order, separated by spaces.
  userInterface: {control: LINE_EDIT, label: Conda channels}
- name: CondaRefreshMinutes
  type: INT
  default: 5
  minValue: 0
  description: How long a worker reuses an environment before it looks for newer packages.
  userInterface: {control: SPIN_BOX, label: Conda refresh (minutes)}
environment:
  name: Conda
  script:
    actions:
      onEnter:
        command: bash
        args:
        - "{{Env.File.Enter}}"
        - "{{Param.CondaPackages}}"
        - "{{Param.CondaChannels}}"
        - "{{Param.CondaRefreshMinutes}}"
        - "{{Session.WorkingDirectory}}/.env"
      onExit:
        command: bash
        args: ["{{Env.File.Exit}}"]
    # Each script ends with the very call that the Deadline Cloud console's own environment makes,
    # so that a worker which refuses to keep environments still runs the job.
    embeddedFiles:
    - name: Enter
      type: TEXT
      data: |
        if [ -n "$1" ]; then
          mkdir -p ~/.persistent_envs &&
            conda-queue-env-enter --packages "$1" --channels "$2" --update-after-minutes "$3" \
              --persist-envs-hashed ~/.persistent_envs && exit
          echo "Trying again, with an environment that this worker won't keep."
        fi
        exec conda-queue-env-enter "$4" --packages "$1" --channels "$2"
    - name: Exit
      type: TEXT
      data: |
        if [ -d ~/.persistent_envs ]; then
          conda-queue-env-exit --persist-envs-hashed ~/.persistent_envs && exit
        fi
        exec conda-queue-env-exit
