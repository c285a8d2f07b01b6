"""The commands that a Slurm batch script finds on its PATH, such as `srun`.

In an image they run on its Python, so they keep to the standard library of Python 3.8.
"""
