"""Paths in settings that have {username} in them."""

from pathlib import Path

USERNAME = "{username}"


def for_user(path: str, home: str) -> str:
    """Fills in {username} with the home's name, which is safe in a path and never passes to another user."""
    return path.replace(USERNAME, home)


def fixed_part(path: Path | str) -> Path:
    """Returns the folder above any {username} in the path."""
    return next(each for each in (Path(path), *Path(path).parents) if USERNAME not in str(each))
