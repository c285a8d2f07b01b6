"""make test-aws: the one test that uses a real account, and spends money."""
