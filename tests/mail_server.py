"""A real SMTP server on loopback, which keeps what it is sent."""

import asyncio
import email
import email.policy
import ssl
import threading

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from labpod_spawner.cli.demo.ports import free_port
from labpod_spawner.cli.init.certificate import self_signed

USER, PASSWORD = "hub", "a secret of the admin's"


class MailServer:
    """Unless its `security` is "none", it demands that and a login.

    `settings` are those of `c.LabPod` for it, and `config` the same as lines of a Hub's file. Users' addresses are at
    example.org. It answers a recipient in `replies` with that line, and none until `may_answer` is set.
    """

    def __init__(self, folder, security="starttls"):
        self.messages, self.asked_for, self.replies = [], [], {}
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.settings = {"smtp_host": "127.0.0.1", "smtp_port": free_port(), "smtp_security": security}
        self.settings |= {"mail_from": "GPU hub <hub@example.org>", "mail_domain": "example.org"}
        self._options, self._controller = {}, None
        if security == "none":
            return
        certificate, key = self_signed("localhost")
        for name, text in {"ca.pem": certificate, "key.pem": key, "password": f"{PASSWORD}\n"}.items():
            (folder / name).write_text(text)
        self.settings |= {"smtp_ca_file": str(folder / "ca.pem"), "smtp_user": USER}
        self.settings["smtp_password_file"] = str(folder / "password")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
        self._options = {"authenticator": self._log_in}
        if security == "tls":  # aiosmtpd takes only STARTTLS for a sign of encryption.
            self._options |= {"ssl_context": context, "auth_require_tls": False}
        else:
            self._options |= {"tls_context": context, "require_starttls": True, "auth_required": True}

    @property
    def config(self):
        return "".join(f"c.LabPod.{name} = {value!r}\n" for name, value in self.settings.items())

    def to(self, address):
        """The messages for an address, as the standard library's EmailMessage."""
        return [message for recipients, message in self.messages if address in recipients]

    def subjects(self, address):
        return [str(message["Subject"]) for message in self.to(address)]

    def start(self):
        self._controller = Controller(
            self, "127.0.0.1", self.settings["smtp_port"], ready_timeout=60, **self._options
        )
        self._controller.start()
        return self

    def stop(self, *error):
        self.may_answer.set()
        if self._controller:
            self._controller.stop()
        self._controller = None

    __enter__, __exit__ = start, stop

    def _log_in(self, server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (USER.encode(), PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.asked_for.append(address)
        await asyncio.to_thread(self.may_answer.wait)
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        content = envelope.content.replace(b"\r\n", b"\n")
        self.messages.append(
            (envelope.rcpt_tos, email.message_from_bytes(content, policy=email.policy.default))
        )
        return "250 OK"
