# Gives each job the conda packages that it names, with the commands that Deadline Cloud provides
# on its workers. bash is here only to expand $HOME: parameters travel as arguments.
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
        - -c
        - exec "$0" "$@" --persist-envs-hashed "$HOME/.persistent_envs"
        - conda-queue-env-enter
        - "{{Session.WorkingDirectory}}/.env"
        - --packages
        - "{{Param.CondaPackages}}"
        - --channels
        - "{{Param.CondaChannels}}"
        - --update-after-minutes
        - "{{Param.CondaRefreshMinutes}}"
      onExit:
        command: bash
        args:
        - -c
        - exec conda-queue-env-exit --persist-envs-hashed "$HOME/.persistent_envs"
