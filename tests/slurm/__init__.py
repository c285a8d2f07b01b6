"""Slurm batch scripts. No test here has a real Slurm."""
