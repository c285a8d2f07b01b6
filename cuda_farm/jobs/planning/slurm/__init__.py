"""Runs a Slurm batch script as it is."""
