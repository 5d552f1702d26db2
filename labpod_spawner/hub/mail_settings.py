"""The settings for e-mail, checked together. The password is never among them: the Hub stores a service's settings."""

import ssl
from email.utils import formataddr
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from traitlets import TraitError

from ..core import notifications, typed

if TYPE_CHECKING:
    from .settings import LabPod

USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class MailSettings(BaseModel, frozen=True):
    """How to reach the mail server, and what messages say of this hub. `origin` has no path."""

    host: str
    port: int
    security: str
    ca_file: str | None
    user: str | None
    password_file: str | None
    sender: str
    domain: str | None
    origin: str

    def password(self) -> str:
        """Reads the password, or raises ValueError with why not. That never has any of it."""
        try:
            password = Path(self.password_file or "").read_bytes().strip(b"\r\n")
        except OSError as error:
            raise ValueError(f"c.LabPod.smtp_password_file cannot be read: {error.strerror}.") from None
        # smtplib sends no other.
        if not (password and password.isascii() and password.decode().isprintable()):
            raise ValueError("c.LabPod.smtp_password_file must have only the password, as one line of ASCII.")
        return password.decode()

    def tls(self) -> ssl.SSLContext:
        """Returns the context that checks the server's certificate and name, or raises ValueError."""
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ValueError(f"c.LabPod.smtp_ca_file must be a file of PEM certificates: {error}") from None


def sender(value: Any) -> str:
    """Reads an address, which may have a name before it, and returns it as a header has it."""
    address = notifications.address(value)
    return formataddr((typed.text(value).rpartition("<")[0].strip(' "') or "JupyterHub", address))


def mail_settings(settings: "LabPod") -> MailSettings | None:
    """Returns None if no mail is set up. Raises TraitError if the settings cannot work together."""
    if not settings.smtp_host:
        return None
    url = urlsplit(settings.mail_hub_url or settings.config.JupyterHub.get("public_url") or "")
    if not settings.mail_from:
        raise TraitError("c.LabPod.smtp_host needs c.LabPod.mail_from, such as 'hub@example.org'.")
    if not (url.scheme and url.netloc):
        raise TraitError("c.LabPod.smtp_host needs c.LabPod.mail_hub_url, such as 'https://hub.example.org'.")
    if bool(settings.smtp_user) != bool(settings.smtp_password_file):
        raise TraitError("Set both c.LabPod.smtp_user and c.LabPod.smtp_password_file, or neither.")
    if settings.smtp_user and settings.smtp_security == "none":
        raise TraitError(
            "With c.LabPod.smtp_user, smtp_security must be 'starttls' or 'tls', to hide the password."
        )
    mail = MailSettings(
        host=settings.smtp_host,
        port=settings.smtp_port or USUAL_PORTS[settings.smtp_security],
        security=settings.smtp_security,
        ca_file=settings.smtp_ca_file,
        user=settings.smtp_user,
        password_file=settings.smtp_password_file,
        sender=settings.mail_from,
        domain=settings.mail_domain,
        origin=f"{url.scheme}://{url.netloc}",
    )
    try:
        if mail.user:
            mail.password()
        if mail.ca_file:
            mail.tls()
    except ValueError as error:
        raise TraitError(str(error)) from None
    return mail
