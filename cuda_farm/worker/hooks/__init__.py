"""Makes a training framework save and continue, in a script that never asked it to.

This package is copied beside the user's program as `cuda_farm_hooks`, and runs in that program's
Python, 3.8 or later. So it uses only the standard library and relative imports.
"""
