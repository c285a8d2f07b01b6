parameterValues:
# A recipe that fails would fail again, after as long a build.
- name: deadline:maxRetriesPerTask
  value: 0
