"""An AWS account with Deadline Cloud, on loopback. docs/dev/rehearsal.md says what is real."""
