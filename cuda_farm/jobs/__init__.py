"""A job's way from a request to a plan, a started job, its events and its result."""
