"""What a job leaves: the summary, the verdict and the report."""
