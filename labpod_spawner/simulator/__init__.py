"""A simulated NVIDIA driver, for the demo and the tests."""
