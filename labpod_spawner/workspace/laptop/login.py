"""`labpod login` and `labpod logout`."""

from __future__ import annotations

import argparse
import getpass
import re
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..command_client import SERVICE, Failure, Login, ask_hub, call_hub, show, tell
from . import LOGOUT_PATH, TOKEN_NOTE, saved_login
from .address import find_hub

SERVICE_SCOPE = "access:services!service=labpod"
OWN_SCOPES = ("read:servers", "start:servers", "access:servers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `login`. The token is none, since others can read a command's arguments."""
    parser.add_argument("url", help="the address of any page of your hub")
    parser.add_argument("--certificate", metavar="FILE", help="the hub's certificate, if it is self-signed")


def login(options: argparse.Namespace) -> None:
    """Log in to a hub from this computer. It asks for a token from the hub's Token page, or reads one from a pipe."""
    earlier = None
    with suppress(Failure):
        earlier = saved_login.read()
    hub = _find(options, earlier)
    given = hub._replace(token=_ask_for_token(hub))
    try:
        owner = call_hub("GET", "user", login=given)
    except Failure as failure:
        if failure.status != 403:
            raise
        raise Failure(f"The hub does not know that token. Get a new one at {hub.url}/hub/token") from None
    if owner.get("kind") != "user":
        raise Failure(f"That is a service's token. Get one of your own at {hub.url}/hub/token")
    given = given._replace(user=owner["name"])
    try:
        call_hub("GET", f"{SERVICE}workspaces", login=given)
    except Failure as failure:
        if failure.status != 404:
            raise
        raise Failure(f"The JupyterHub at {hub.url} does not have labpod-spawner.") from None
    new = _narrowed(given, owner)
    saved_login.write(new)
    if earlier and earlier.token != new.token:
        _revoke(earlier)
    kept = f"The token is in {saved_login.path()}. To revoke it, use {hub.url}/hub/token"
    if new != given:
        kept = (
            "This computer has a token of its own, for your workspaces and jobs alone. `labpod logout` revokes it.\n"
            f"The one that you pasted is not kept, so you can revoke it at {hub.url}/hub/token"
        )
    show(
        options, {"url": hub.url, "user": new.user}, f"You are logged in to {hub.url} as {new.user}.\n{kept}"
    )


def _find(options: argparse.Namespace, earlier: Login | None) -> Login:
    """Returns the hub. One whose certificate was given at the last login needs it no second time."""
    if options.certificate:
        return find_hub(options.url, _read_certificate(options.certificate))
    if earlier and earlier.certificate:
        with suppress(Failure):
            if (hub := find_hub(options.url, earlier.certificate)).url == earlier.url:
                return hub
    return find_hub(options.url, None)


def _read_certificate(name: str) -> str:
    """Returns the certificates in a file, as PEM. A browser may have saved it as DER."""
    content = Path(name).expanduser().read_bytes()
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[ -~\s]+?-----END CERTIFICATE-----", content)
    text = b"\n".join(found).decode() or ssl.DER_cert_to_PEM_cert(content)
    try:
        ssl.create_default_context(cadata=text)
    except (ssl.SSLError, ValueError):
        raise Failure(f"{name} has no certificate. Ask your admin for the hub's hub.crt.") from None
    return text


def _ask_for_token(hub: Login) -> str:
    if sys.stdin.isatty():
        tell(f'Open {hub.url}/hub/token, press "Request new API token", and paste it here. It will not show.')
    try:
        typed = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()
    except EOFError:
        typed = ""
    if not re.fullmatch(r"[!-~]+", token := typed.strip().strip("\ufeff\"'")):
        raise Failure(f"That is no token. Get one at {hub.url}/hub/token")
    return token


def _narrowed(given: Login, owner: Any) -> Login:
    """Returns a login whose token reaches only its owner's work. A token that cannot make others stays as it is."""
    held, name = set(owner["scopes"]), given.user
    if not held & {"tokens", f"tokens!user={name}"}:
        return given
    scopes = [f"{scope}!user={name}" for scope in OWN_SCOPES if held & {scope, f"{scope}!user={name}"}]
    body = {"note": TOKEN_NOTE + socket.gethostname(), "scopes": [SERVICE_SCOPE, *scopes]}
    return given._replace(
        token=call_hub("POST", f"users/{quote(name, safe='')}/tokens", body, given)["token"]
    )


def _revoke(old: Login) -> bool:
    """Returns whether the token is now of no use. If it may be, it says so."""
    try:
        ask_hub("DELETE", LOGOUT_PATH, login=old)
    except Failure as failure:
        if failure.status != 403:
            tell(f"labpod: The old token was not revoked. {failure} You can revoke it at {old.url}/hub/token")
            return False
    return True


def logout(options: argparse.Namespace) -> None:
    """Revoke this computer's token, and forget it."""
    if not saved_login.path().exists():
        show(options, {"revoked": False}, "You were not logged in.")
        return
    is_revoked = False
    with suppress(Failure):
        is_revoked = _revoke(saved_login.read())
    saved_login.path().unlink()
    show(
        options,
        {"revoked": is_revoked},
        "You are logged out" + ", and the token is revoked" * is_revoked + ".",
    )
