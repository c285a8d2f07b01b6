"""The runtime that the training bundles share. It imports nothing else from cuda_farm."""
