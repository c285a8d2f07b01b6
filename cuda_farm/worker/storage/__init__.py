"""What outlives a worker: checkpoints, claims and finished trials."""
