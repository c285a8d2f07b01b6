"""Fits splats to a data set."""
