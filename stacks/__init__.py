"""The two stacks, composed from cuda_farm.constructs."""
