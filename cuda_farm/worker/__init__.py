"""The runtime that the training bundles share. It imports only from cuda_farm.core."""
