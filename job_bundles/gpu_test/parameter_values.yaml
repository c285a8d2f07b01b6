parameterValues:
# A retry would run on the same worker, and find the same fault.
- name: deadline:maxRetriesPerTask
  value: 0
