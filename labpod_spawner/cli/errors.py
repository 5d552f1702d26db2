"""A command's failure."""


class CommandError(Exception):
    """Its text is printed in place of a traceback, and says what to do."""
