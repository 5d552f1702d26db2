"""Hides what looks like a secret in a command, so that the command can be shown and stored.

A value is a secret by its name, as in `HF_TOKEN=...` or `--api-key ...`, or by its shape. Each pattern also works
inside one argument, as in that of `sh -c`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

MASK = "***"
# A shorter secret is hidden only where it is named. Elsewhere, the same text is most likely something else.
_MIN_REPEATED = 8

_SECRET_WORD = re.compile(
    r".*(token|secret|passwd|password|passphrase|credential|(api|access|secret|private|wandb)keys?)"
    r"|key|secrets|passwords|credentials|creds|pass|pw|pwd|pat|auth|authorization|cookie|webhook|dsn"
)
# As in --token-file, --eos_token and KeyError, which say where a secret is or have none.
_HARMLESS_END = {"file", "path", "dir", "id", "ids", "name", "type", "mode", "len", "length", "size", "limit"}
_HARMLESS_END |= {"count", "budget", "dim", "dropout", "rate", "ratio", "k", "level", "error"}
_HARMLESS_BEFORE = {
    "bos",
    "eos",
    "pad",
    "unk",
    "sep",
    "cls",
    "mask",
    "stop",
    "max",
    "min",
    "num",
    "per",
    "no",
}
_HARMLESS_BEFORE |= {"sort", "metric", "label", "text", "column", "public", "forward", "backward"}

_VALUE = r"""(?:\\?"(?P<double>[^"]*?)\\?"|'(?P<single>[^']*)'|(?P<bare>[^\s"';&|]+))"""
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
_BEFORE_A_VALUE = (
    re.compile(rf"""{_NAME}(?:["']?\s?=\s?|["']?:\s+|["']:|:(?=\w))(?:(?:Bearer|Basic|[Tt]oken) )?"""),
    re.compile(r"(?<![\w.-])(?P<name>--?\w[\w.-]{0,100})(?:[ \t]|\\\n)+(?![ \t]|\\\n|--)"),
)
_VALUE_PATTERN = re.compile(_VALUE)
_FLAG = re.compile(r"--?\w[\w.-]{0,100}")
_ASSIGNMENT = re.compile(r"(?P<name>[-+]{0,2}[\w.-]{1,100})=")
_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        hf_[A-Za-z0-9]{20,} | sk-[\w-]{20,} | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{20,}
        | xox[a-z]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | wandb_v1_\w{20,}
        | eyJ[\w-]{10,500}\.[\w-]{10,}\.[\w-]* )
    | (?<=Bearer\ )[\w.~+/=-]{8,}
    | (?<=hooks\.slack\.com/services/)[\w/]+""",
    re.VERBOSE,
)
_LOGINS = (
    re.compile(r"wandb[ \0]login(?:[ \0]--[^\s\0]{1,200}){0,5}[ \0](\w[\w-]{19,})"),
    re.compile(r"://[^\s\0/:@]{0,200}:([^\s\0/]{1,500})@"),
    re.compile(r"://([\w-]{20,200})@"),
    re.compile(r"[ \0](?:-u|--user)[ \0=]['\"]?[\w.@-]{1,200}:([^\s\0'\"]+)"),
)


def is_secret_name(name: str) -> bool:
    """Tells whether a variable, flag or key of this name is likely to hold a secret."""
    # Alone, "keys" and "tokens" mostly mean something else.
    single = re.sub(r"(?i)((?:api|access|auth|hf|hub)[_-](?:key|token))s", r"\1", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", single).lower()
    words = re.findall(r"[a-z]+", spaced)
    if not words or words[-1] in _HARMLESS_END or name == "PWD":
        return False
    return any(
        _SECRET_WORD.fullmatch(word) and before not in _HARMLESS_BEFORE
        for before, word in pairwise(["", *words])
    )


def masked(command: Sequence[str], variables: Mapping[str, object]) -> list[str]:
    """Returns the arguments with a mask for each secret, and for the value of any secret among the variables."""
    # No argument has a NUL, so the joined text splits into the same arguments.
    line = "\0".join(command)
    spans = list(_secrets_in(command, line))
    known = {line[start:end] for start, end in spans}
    known |= {value for name, value in variables.items() if isinstance(value, str) and is_secret_name(name)}
    for secret in known:
        if len(secret) >= _MIN_REPEATED and secret in line:
            spans += [found.span() for found in re.finditer(re.escape(secret), line)]
    pieces, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            pieces += [line[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join([*pieces, line[shown_from:]]).split("\0")


def _secrets_in(command: Sequence[str], line: str) -> Iterator[tuple[int, int]]:
    """Yields where each secret begins and ends in the joined line."""
    yield from (found.span() for found in _SHAPES.finditer(line))
    yield from (found.span(1) for pattern in _LOGINS for found in pattern.finditer(line))
    at = 0
    for before, argument in zip(["", *command], command, strict=False):
        yield from ((at + start, at + end) for start, end in _named_secrets(before, argument) if end > start)
        at += len(argument) + 1


def _named_secrets(before: str, argument: str) -> Iterator[tuple[int, int]]:
    if _FLAG.fullmatch(before) and is_secret_name(before) and not argument.startswith("--"):
        yield 0, len(argument)
        return
    # The argument of `sh -c` may begin as an assignment does. In any other, the value may have spaces.
    is_script = re.fullmatch(r"-[a-z]*c", before)
    if not is_script and (found := _ASSIGNMENT.match(argument)) and is_secret_name(found["name"]):
        yield found.end(), len(argument)
        return
    for pattern in _BEFORE_A_VALUE:
        for found in pattern.finditer(argument):
            value = _VALUE_PATTERN.match(argument, found.end()) if is_secret_name(found["name"]) else None
            # $HF_TOKEN only names a secret.
            if value and not re.fullmatch(r"\$\{?\w+\}?", value[value.lastindex or 0]):
                yield value.span(value.lastindex or 0)
