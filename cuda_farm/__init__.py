"""A GPU farm in your own AWS account, on AWS Deadline Cloud."""
