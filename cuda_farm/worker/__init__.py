"""The runtime that the training bundles share. It runs on a worker, never in the client."""
