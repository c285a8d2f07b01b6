"""Packs the GPU tests for a machine with no network. See docs/dev/gpu-kit.md."""
