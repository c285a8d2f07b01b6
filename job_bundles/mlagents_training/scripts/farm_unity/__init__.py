"""Unity ML-Agents on the worker runtime. It runs on Python 3.10, as ML-Agents does."""
