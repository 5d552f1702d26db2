"""How the speed benchmarks report."""

import statistics
import time


def timed_ms(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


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


def report_growth(what, rounds, most=2):
    """Each round is a page's ms on a small hub and on a large one, which may take `most` times as long."""
    few, many = zip(*rounds, strict=True)
    over = ratio(many, few)
    return report(what, spread(few, " ms", 1), spread(many, " ms", 1), f"{over:.2f}", met=over <= most)
