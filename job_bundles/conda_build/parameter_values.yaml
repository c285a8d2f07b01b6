parameterValues:
# For interruptions. The retries of a recipe that failed only repeat its reason.
- name: deadline:maxRetriesPerTask
  value: 3
# `cuda-farm` submits it to the build queue, which may publish to the channel.
- name: cuda-farm:queue
  value: build
