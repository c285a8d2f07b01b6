"""From a capture to a Gaussian splat."""
