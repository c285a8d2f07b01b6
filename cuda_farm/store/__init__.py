"""A run's store, which outlives its workers. `Run` is its only reader and writer."""
