"""Finds a hub from an address as people paste it. No token is sent here."""

from __future__ import annotations

import re
from itertools import takewhile
from urllib.parse import quote, urlsplit

from ..command_client import Failure, Login, Unsafe, call_hub, is_loopback

# What follows a hub's base URL in the address of any of its pages.
_BELOW_A_HUB = ("hub", "user", "user-redirect", "services")


def candidates(typed: str) -> list[str]:
    """Returns the URLs at which the hub may be, the likeliest first.

    None is below /user/ or /services/, where someone's own program could answer and then be sent the token.
    """
    text = typed.strip().strip("<>\"'")
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = (url.hostname or "").encode("idna").decode(), url.port
        if not re.fullmatch(r"[\w.:-]+", host) or url.scheme not in ("", "http", "https"):
            raise ValueError
    except ValueError:
        raise Failure("That is no web address. Give one such as https://hub.example.org") from None
    where = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    parts = [quote(each, safe="%~@") for each in url.path.split("/") if each]
    base = list(takewhile(lambda part: part not in _BELOW_A_HUB, parts))
    # A base URL may itself end in /hub.
    paths = [base, [*base, "hub"]] if parts[len(base) :][:1] == ["hub"] else [base]
    schemes = [url.scheme] if url.scheme else ["https", "http"] if is_loopback(host) else ["https"]
    return ["/".join([f"{scheme}://{where}", *path]) for scheme in schemes for path in paths]


def find_hub(typed: str, certificate: str | None) -> Login:
    """Returns a login with no token yet, for the first candidate at which a JupyterHub answers."""
    failures = []
    for url in candidates(typed):
        login = Login(f"{url}/hub/api", "", "", certificate=certificate)
        try:
            if "version" in call_hub("GET", "", login=login):
                return login
        except Unsafe:
            raise
        except Failure as failure:
            failures.append(failure)
    why = f" ({failures[-1].__cause__})" if failures and failures[-1].__cause__ else ""
    raise Failure(
        f"No JupyterHub answers at {candidates(typed)[0]}{why}. "
        "Open your hub in a browser, and give the address of the page that you land on."
    )
