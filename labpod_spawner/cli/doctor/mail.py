"""Checks the mail server as far as that goes without sending anything."""

from ...hub.mail_settings import MailSettings
from ...service import smtp
from .finding import Finding

NAME = "mail"


def check_mail(mail: MailSettings) -> Finding:
    """Connects, logs in, and names the sender."""
    try:
        with smtp.ready_to_send(mail):
            return Finding(NAME, "passed", f"{mail.host}:{mail.port} takes mail from {mail.sender}.")
    except smtp.ServerDown as error:
        fix = (
            "Check c.LabPod.smtp_host, smtp_port and smtp_security, the login, and mail_from. "
            "For a certificate from your own authority, set smtp_ca_file."
        )
        return Finding(NAME, "failed", error.detail, fix)
