"""What a trained splat is delivered as."""
