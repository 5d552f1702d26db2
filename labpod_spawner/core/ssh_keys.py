"""Reads a public key as people paste it, and writes the block for ~/.ssh/config. No error quotes what was pasted."""

import base64
import hashlib
import re
from typing import NamedTuple

from .errors import Refused

MAX_TITLE_CHARS = 80
# Over which a key may have been wrapped. The largest RSA key has 2,800 characters.
MOST_LINES = 70
_KINDS = r"(?:ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(?:256|384|521)|sk-(?:ssh-ed25519|ecdsa-sha2-nistp256)@openssh\.com)"
_KEY = re.compile(rf"({_KINDS})\s+(AAAA.*)", re.S)
_WHERE = "Paste the one line of a file such as ~/.ssh/id_ed25519.pub. If you have none, run ssh-keygen."
# What a copy from a chat or a file can bring along.
_UNSEEN = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u2060\u00ad"))


class PublicKey(NamedTuple):
    """A key as a line of authorized_keys, with no options and no comment. `title` is the comment that it had."""

    line: str
    title: str


def parse_public_key(pasted: str) -> PublicKey:
    """Returns the one key in a text, even if its line was wrapped, or raises Refused."""
    if re.search(r"PRIVATE[ _-]KEY|PuTTY-User-Key-File|b3BlbnNzaC1rZXktdjE", pasted, re.I):
        raise Refused(
            f"That is a private key, which must never leave your computer. It was not kept. {_WHERE}"
        )
    if "BEGIN SSH2 PUBLIC KEY" in pasted:
        raise Refused(
            "That key is in PuTTY's format. Convert it with ssh-keygen -i -f FILE, and paste the result."
        )
    text = pasted.translate(_UNSEEN).strip().strip("\"'`")
    if (count := len(re.findall(rf"{_KINDS}\s+AAAA", text))) > 1:
        raise Refused(f"That is {count} keys. Add one at a time.")
    if not (found := _KEY.search(text)):
        raise Refused(f"That is not an ssh public key of the kinds Ed25519, ECDSA or RSA. {_WHERE}")
    kind, words = found[1], found[2].split()
    for count in range(1, min(len(words), MOST_LINES) + 1):
        if _is_whole(line := f"{kind} {''.join(words[:count])}"):
            return PublicKey(line, " ".join(words[count:])[:MAX_TITLE_CHARS])
    raise Refused(f"That key is cut short or damaged. {_WHERE}")


def _is_whole(line: str) -> bool:
    # Only here, since most processes never read a key, and this takes megabytes.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    try:
        base64.b64decode(line.partition(" ")[2], validate=True)
        return bool(load_ssh_public_key(line.encode()))
    except (ValueError, UnsupportedAlgorithm):
        return False


def fingerprint(public_line: str) -> str:
    """Returns a public key's fingerprint, as ssh prints it."""
    digest = hashlib.sha256(base64.b64decode(public_line.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def config_block(alias: str, host_key_alias: str, user_name: str, url: str, token: str) -> str:
    """Returns the entry for ~/.ssh/config. It has no quotes, so Linux, macOS and Windows all read it the same."""
    # ssh expands a percent sign. The buffer holds the largest message that the server sends.
    helper = f"websocat --binary -E -B 1048576 -H=Authorization:{token} {url.replace('%', '%%')}"
    return (
        f"Host {alias}\n  User {user_name}\n  HostKeyAlias {host_key_alias}\n"
        f"  ServerAliveInterval 30\n  ProxyCommand {helper}\n"
    )
