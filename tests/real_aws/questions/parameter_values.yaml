parameterValues:
- {name: "deadline:maxRetriesPerTask", value: 0}
