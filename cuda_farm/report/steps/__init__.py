"""What a pipeline has come to: its steps, their summary and their pages."""
