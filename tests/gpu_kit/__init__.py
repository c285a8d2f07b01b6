"""Packs the GPU tests for a machine with no network. See docs/gpu-kit.md."""
