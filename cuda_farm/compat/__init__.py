"""Keeps the names of earlier releases working, with a DeprecationWarning.

`moved.py` is the one table of what went where, and `imports.py` serves it. Where a name also
changed shape, the table points to an adapter in this package.
"""
