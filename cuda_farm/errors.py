"""The error that users see. It is defined with the worker runtime, which travels alone."""

from cuda_farm.worker.errors import FarmError, nearest, suggestion

__all__ = ["FarmError", "nearest", "suggestion"]
