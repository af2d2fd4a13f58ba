"""Model cases, assertions and statistical tests that test modules share."""
