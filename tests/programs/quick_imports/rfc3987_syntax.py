"""jsonschema works without this package, whose import is half of each Jupyter server's start."""

raise ImportError("Left out to save the tests time.")
