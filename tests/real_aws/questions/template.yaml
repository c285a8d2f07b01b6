specificationVersion: jobtemplate-2023-09
name: "Question: {{Param.Question}}"
description: Asks a worker one of the things that the rehearsal cloud can only assume.
parameterDefinitions:
- {name: Question, type: STRING}
- {name: CondaPackages, type: STRING, default: python=3.12}
- {name: Script, type: PATH, objectType: FILE, dataFlow: IN, default: ask.py}
steps:
- name: Ask
  hostRequirements:
    amounts:
    - {name: amount.worker.gpu, min: 1}
  script:
    actions:
      onRun:
        command: python3
        args: ["{{Param.Script}}", "{{Param.Question}}"]
