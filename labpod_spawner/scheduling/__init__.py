"""The engine protocol, and everything that runs on any engine."""
