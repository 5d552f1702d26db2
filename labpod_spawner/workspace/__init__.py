"""The programs that run inside every workspace.

They run on the image's own Python, 3.8 or newer, so they use only the standard library and each other.
"""
