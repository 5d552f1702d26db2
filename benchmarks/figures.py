"""How the speed benchmarks report."""

import statistics


def spread(values, unit="", digits=2):
    """The median, and the least and the most."""
    median, least, most = (
        f"{each:.{digits}f}" for each in (statistics.median(values), min(values), max(values))
    )
    return f"{median}{unit} ({least} to {most})"


def ratio(values, controls):
    return statistics.median(values) / statistics.median(controls)


def report(*cells, met=None):
    """One row of a table. Without `met` it has no target, and counts as met."""
    verdict = {True: "met", False: "MISSED", None: "no target"}[met]
    print("|", " | ".join(map(str, (*cells, verdict))), "|", flush=True)
    return met is not False
