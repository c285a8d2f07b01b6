"""Plans a job file with `steps` as one job."""
