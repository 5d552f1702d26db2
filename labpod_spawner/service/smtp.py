"""Speaks to the admin's mail server. Every call blocks."""

import smtplib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr

from ..core.errors import Refused, Unavailable
from ..hub.mail_settings import MailSettings

TIMEOUT_S = 20
MAX_REPLY = 200
# RFC 5322's limit.
MAX_LINE = 998
# Folding a subject again would decode what a job's name has in the form =?utf-8?q?...?=, even a new line.
_POLICY = policy.SMTP.clone(refold_source="none")


class ServerDown(Unavailable):
    """The server cannot be reached, or refuses this hub. Nothing was sent, and no other message would be."""

    def __init__(self, detail: str) -> None:
        super().__init__("The mail server is not working. If that lasts, please tell your admin.", detail)


def send(mail: MailSettings, to: str, subject: str, body: str) -> None:
    """Sends plain text to one address. Raises Refused if the server will never take it, and otherwise Unavailable."""
    message = _message(mail, to, subject, body)
    with ready_to_send(mail) as server:
        try:
            _require_ok(server.rcpt(to))
            _require_ok(server.data(message.as_bytes()))
        except smtplib.SMTPResponseException as error:
            if error.smtp_code >= 500:
                raise Refused(f"The mail server refused a message to {to}. It said: {_said(error)}") from None
            raise Unavailable(
                f"The mail server takes no message to {to} now. It said: {_said(error)}"
            ) from None
        except OSError as error:
            raise Unavailable(f"The mail server broke off a message to {to}. {error}") from None


@contextmanager
def ready_to_send(mail: MailSettings) -> Iterator[smtplib.SMTP]:
    """Gives a connection that has logged in and named the sender, or raises ServerDown."""
    with _as_server_down(mail):
        if mail.security == "tls":
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                mail.host, mail.port, timeout=TIMEOUT_S, context=mail.tls()
            )
        else:
            server = smtplib.SMTP(mail.host, mail.port, timeout=TIMEOUT_S)
    with closing(server):
        with _as_server_down(mail):
            if mail.security == "starttls":
                server.starttls(context=mail.tls())
            server.ehlo_or_helo_if_needed()
            if mail.user:
                server.login(mail.user, mail.password())
            _require_ok(server.mail(parseaddr(mail.sender)[1]))
        yield server
        # The message has been taken by now, so a failure here must not have it sent again.
        with suppress(OSError):
            server.quit()


@contextmanager
def _as_server_down(mail: MailSettings) -> Iterator[None]:
    where = f"The mail server {mail.host}:{mail.port}"
    try:
        yield
    except smtplib.SMTPAuthenticationError as error:
        # Not the reply's text, which may repeat what was sent.
        raise ServerDown(
            f"{where} refused the login of {mail.user}, with the code {error.smtp_code}."
        ) from None
    except smtplib.SMTPResponseException as error:
        raise ServerDown(f"{where} said: {_said(error)}") from None
    except (OSError, ValueError) as error:
        raise ServerDown(f"{where} cannot be used: {error}") from None


def _require_ok(reply: tuple[int, bytes]) -> None:
    if reply[0] // 100 != 2:
        raise smtplib.SMTPResponseException(*reply)


def _said(error: smtplib.SMTPResponseException) -> str:
    text = (
        error.smtp_error if isinstance(error.smtp_error, str) else error.smtp_error.decode(errors="replace")
    )
    return f"{error.smtp_code} {' '.join(text.split())[:MAX_REPLY]}"


def _message(mail: MailSettings, to: str, subject: str, body: str) -> EmailMessage:
    message, subject = EmailMessage(_POLICY), " ".join(subject.split())
    charset = "ascii" if subject.isascii() and "=?" not in subject else "utf-8"
    message.set_raw("Subject", Header(subject, charset, header_name="Subject").encode())
    message["From"], message["To"], message["Date"] = mail.sender, to, formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=parseaddr(mail.sender)[1].partition("@")[2])
    # So that no "out of office" comes back. See RFC 3834.
    message["Auto-Submitted"] = "auto-generated"
    is_plain = body.isascii() and max(map(len, body.splitlines())) <= MAX_LINE
    message.set_content(body, cte="7bit" if is_plain else "quoted-printable")
    return message
