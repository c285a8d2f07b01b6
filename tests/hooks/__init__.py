"""The framework hooks, under the real runtime and the real frameworks."""
