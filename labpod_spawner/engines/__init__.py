"""The engines, which run containers and report devices."""
