"""Parsing priors into specs that have conjugate updates."""
