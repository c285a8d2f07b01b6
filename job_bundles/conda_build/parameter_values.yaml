parameterValues:
# For interruptions. The retries of a recipe that failed only repeat its reason.
- name: deadline:maxRetriesPerTask
  value: 3
