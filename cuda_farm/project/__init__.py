"""The user's project: its CDK app, bundles and recipes, and the files that are generated."""
