"""An AWS account with Deadline Cloud, on loopback. docs/rehearsal.md says what is real."""
