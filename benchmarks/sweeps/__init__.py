"""Sweeps that stop early and search adaptively, against Ray Tune and Optuna."""
