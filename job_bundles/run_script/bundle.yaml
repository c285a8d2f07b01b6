# The source of template.yaml. After a change, run: python -m cuda_farm.project.generate
specificationVersion: jobtemplate-2023-09
name: "{{Param.JobName}}"
description: Runs your own program, once or as a sweep, and keeps its checkpoints and outputs.

parameterDefinitions:
- shared: [CodeDir, Command, JobName, Variables, Secrets, CondaPackages, Requirements, Extras, Image,
    DataDir, DataUri, OutputDir, SweepFile, Workers, GpuMemoryPerTrialGiB, CoresPerTrial,
    RamPerTrialGiB, Device, Ranks, Launcher, MaxHours, CheckpointSeconds, Resume, OnResume, Runtime,
    Metrics, WorkDir, Commit, DataFrom, MoreParameters, Nodes, NodeWaitMinutes]

steps:
- trials: {}
