"""The CDK constructs and stacks. Construct IDs decide logical IDs, so they never change."""
