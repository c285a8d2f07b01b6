# The source of template.yaml. After a change, run: python -m cuda_farm.project.generate
specificationVersion: jobtemplate-2023-09
name: "{{Param.JobName}}"
description: Runs your own program, once or as a sweep, and keeps its checkpoints and outputs.

parameterDefinitions:
- shared: all
- shared: Runtime

steps:
- trials: {}
