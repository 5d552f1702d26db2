"""`labpod notify`: what a user is told of while away, and at which address."""

from __future__ import annotations

import argparse

from .command_client import Failure, call, route, show

_TOPICS = {"job": "a job's end", "ready": "a GPU that is ready", "warning": "a warning"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `notify`."""
    kinds = f"of {', '.join(_TOPICS)} and all"
    parser.add_argument("--on", nargs="+", action="extend", default=[], metavar="KIND", help=f"any {kinds}")
    parser.add_argument("--off", nargs="+", action="extend", default=[], metavar="KIND", help="the same")
    address = parser.add_mutually_exclusive_group()
    address.add_argument("--address", help="mail a code to this address, to have messages go there")
    address.add_argument("--code", help="confirm that address")
    address.add_argument("--forget-address", action="store_true", help="go back to your login's address")


def notify(options: argparse.Namespace) -> None:
    """Show or choose what you are told of by e-mail and in the browser."""
    on, off = (set(" ".join(it).replace(",", " ").lower().split()) for it in (options.on, options.off))
    if on & off:
        raise Failure(f"{min(on & off)} cannot be both on and off.")
    wanted = dict.fromkeys(_TOPICS, "all" in on) if "all" in on | off else {}
    wanted.update({topic: topic in on for topic in (on | off) - {"all"}})
    choices = call("PATCH", route("notifications"), wanted) if wanted else call("GET", route("notifications"))
    if options.forget_address:
        choices = call("DELETE", route("notifications", "address"))
    for key in ("address", "code"):
        if getattr(options, key) is not None:
            choices = call("POST", route("notifications", "address"), {key: getattr(options, key)})
    lines = [f"{topic:8} {'on' if choices[topic] else 'off':4} {words}" for topic, words in _TOPICS.items()]
    if not choices["sends_mail"]:
        lines.append(
            "This hub sends no e-mail. Turn on your browser's notifications on the Notifications page."
        )
    elif choices["address"]:
        lines.append(f"E-mail goes to {choices['address']}.")
    elif not choices["unconfirmed_address"]:
        lines.append("You get no e-mail yet. Give an address on the Notifications page.")
    if choices["unconfirmed_address"]:
        lines.append(
            f"A code was sent to {choices['unconfirmed_address']}. Give it with --code, or on the page."
        )
    show(options, choices, "\n".join(filter(None, [*lines, choices["message"]])))
