"""A project that knows nothing of cuda-farm. tests/job_bundles/test_real_projects.py runs it."""
