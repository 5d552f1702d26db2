"""What a user can choose to be told of while away, and which e-mail addresses are taken."""

import re
from collections.abc import Mapping
from contextlib import suppress

from . import typed
from .errors import Refused
from .wording.figures import listed, quoted, suggestion

# What a user chooses between, with the words for it.
TOPICS = {
    "job": "A job has ended",
    "ready": "A GPU that I waited for is ready",
    "warning": "My work will be stopped or lose its GPU, a job does not use its GPU, or my budget runs low",
}
# By the kind of a notice.
TOPIC_OF = {"job": "job", "ready": "ready"} | dict.fromkeys(
    ("idle", "idle_job", "lease", "reservation", "gpu_taken", "budget"), "warning"
)

MAX_ADDRESS = 254
# Narrower than RFC 5322. Quotes, % and ! can make a mail server pass a message on to another address.
_MAILBOX = r"[\w+'-]+(\.[\w+'-]+)*"
_DOMAIN = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)+"


def domain(value: object) -> str:
    """Returns the part of an address after its @, in the form that mail servers take."""
    with suppress(ValueError):
        if re.fullmatch(_DOMAIN, name := typed.text(value).lower().removeprefix("@").encode("idna").decode()):
            return name
    raise ValueError("a domain, such as example.org")


def address(value: object) -> str:
    """Returns one e-mail address. It may be pasted as a mail program shows it: Ann <ann@example.org>."""
    with suppress(ValueError):
        bare = re.sub(r"^[^<>@]*<(.*)>$", r"\1", typed.text(value)).strip().removeprefix("mailto:")
        mailbox, _, host = bare.rpartition("@")
        if (
            re.fullmatch(_MAILBOX, mailbox, re.ASCII)
            and len(found := f"{mailbox}@{domain(host)}") <= MAX_ADDRESS
        ):
            return found
    raise ValueError("one e-mail address, such as ann@example.org")


def parse_address(value: object) -> str:
    """Returns the address that a user typed, or raises Refused."""
    try:
        return address(value)
    except ValueError as allowed:
        raise Refused(f"The address cannot be {quoted(value)}. It must be {allowed}.") from None


def login_address(user: str, mail_domain: str | None) -> str | None:
    """Returns the address that a user's name is, or has at the admin's domain."""
    whole = user if "@" in user or not mail_domain else f"{user}@{mail_domain}"
    with suppress(ValueError):
        # A name that had to be tidied may be somebody else's address.
        if (found := address(whole)).lower() == whole.lower():
            return found
    return None


def parse_topics(body: Mapping[str, object]) -> dict[str, bool]:
    """Returns whether each topic that is named is wanted, or raises Refused."""
    wanted = {}
    for topic, value in body.items():
        if topic not in TOPICS:
            hint = suggestion(topic, TOPICS)
            raise Refused(f"There is no choice {quoted(topic)}.{hint} The choices are {listed(TOPICS)}.")
        try:
            wanted[topic] = typed.flag(value)
        except ValueError as allowed:
            raise Refused(f"{topic} cannot be {quoted(value)}. It must be {allowed}.") from None
    return wanted
