"""Chooses what a job uploads: its project, the git history, and the paths that it names."""
