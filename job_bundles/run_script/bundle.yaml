# The source of template.yaml. After a change, run: python -m cuda_farm.project.generate
specificationVersion: jobtemplate-2023-09
name: "{{Param.JobName}}"
description: Runs your own program, once or as a sweep, and keeps its checkpoints and outputs.

parameterDefinitions:
- shared: all
- shared: Runtime
# The folders of `--data NAME=SOURCE`.
- shared: [Data1, Data2, Data3, Data4, Data5, Data6, Data7, Data8]

steps:
- trials: {}
