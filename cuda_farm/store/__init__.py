"""The run's store, which outlives its workers: files, claims and finished trials."""
