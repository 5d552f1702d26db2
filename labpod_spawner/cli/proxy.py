"""`labpod-spawner proxy`: becomes configurable-http-proxy, with the address and certificate of the Hub's settings."""

import argparse
import os
from urllib.parse import unquote, urlsplit

from . import flags
from .errors import CommandError
from .programs import PROXY, find_program

SUMMARY = "Run the Hub's proxy by itself, as the unit that init writes does."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `proxy`."""
    flags.add_config(parser)


def run(options: argparse.Namespace) -> int:
    """Replaces this process with the proxy. It does not return."""
    # These import the Hub, which takes seconds that the other commands need not wait for.
    from jupyterhub.proxy import ConfigurableHTTPProxy

    from .doctor.config import load

    hub = load(options.config).hub
    hub.init_hub()
    proxy = ConfigurableHTTPProxy(parent=hub, app=hub)
    token = proxy.config.ConfigurableHTTPProxy.get("auth_token") or os.getenv("CONFIGPROXY_AUTH_TOKEN")
    if not token:
        raise CommandError("Set CONFIGPROXY_AUTH_TOKEN to one secret, here and for the Hub.")
    if not (program := find_program(proxy.command[0])):
        raise CommandError(f"{proxy.command[0]} is not on the PATH. Run `npm install -g {PROXY}`.")
    command = [
        *proxy.command,
        *_address("--", hub.bind_url),
        *_address("--api-", proxy.api_url),
        f"--error-target={hub.hub.url}error",
        f"--log-level={proxy.log_level}",
        *["--host-routing"] * bool(hub.subdomain_host),
        *[f"--ssl-key={hub.ssl_key}"] * bool(hub.ssl_key),
        *[f"--ssl-cert={hub.ssl_cert}"] * bool(hub.ssl_cert),
    ]
    os.execve(program, command, {**os.environ, "CONFIGPROXY_AUTH_TOKEN": token})


def _address(prefix: str, url: str) -> list[str]:
    """Returns the proxy's flags for listening at this URL."""
    parts = urlsplit(url)
    if parts.scheme.endswith("+unix"):
        return [f"{prefix}socket", unquote(parts.netloc)]
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return [f"{prefix}ip", parts.hostname or "", f"{prefix}port", str(port)]
