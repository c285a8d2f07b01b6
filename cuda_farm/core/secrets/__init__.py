"""Telling secrets in files, variables and arguments, and fetching those that a job is given."""
