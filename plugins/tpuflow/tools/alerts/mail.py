"""Mail from a terminal, through a connection of Airflow's SMTP provider."""

import smtplib
import ssl
from collections.abc import Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from tpuflow.core.errors import TpuflowError
from tpuflow.results.digest import Digest
from tpuflow.tools.alerts.connections import Connection
from tpuflow.tools.alerts.endpoints import TIMEOUT_SECONDS


class Mail:
    def __init__(self, connection: Connection, addresses: Sequence[str]) -> None:
        if not connection.host:
            raise connection.mistake("has no host.")
        if not connection.extra.get("from_email"):
            raise connection.mistake("has no `from_email` in its extra.")
        if connection.extra.get("auth_type", "basic") != "basic":
            raise connection.mistake("logs in with OAuth, which only Airflow can do.")
        self._connection, self._addresses = connection, addresses

    def send(self, digest: Digest) -> None:
        connection = self._connection
        try:
            with self._connect() as server:
                if connection.flag("disable_ssl") and not connection.flag("disable_tls"):
                    server.starttls(context=self._tls())
                if connection.login:
                    server.login(connection.login, connection.password)
                refused = server.send_message(self._message(digest))
        except smtplib.SMTPResponseException as error:
            raise TpuflowError(f"The mail server answered {error.smtp_code}.") from None
        except (OSError, ValueError) as error:
            raise TpuflowError(f"The mail could not be sent ({type(error).__name__}).") from None
        if refused:
            raise TpuflowError(f"The mail server refused {', '.join(refused)}.")

    def _connect(self) -> smtplib.SMTP:
        host, port = self._connection.host, self._connection.port or 0
        if self._connection.flag("disable_ssl"):
            return smtplib.SMTP(host, port, timeout=TIMEOUT_SECONDS)
        return smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_SECONDS, context=self._tls())

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._connection.extra.get("ssl_context") == "none":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _message(self, digest: Digest) -> EmailMessage:
        message = EmailMessage()
        message["From"] = str(self._connection.extra["from_email"])
        message["To"] = ", ".join(self._addresses)
        message["Subject"] = digest.subject
        message["Date"] = formatdate()
        message["Message-ID"] = make_msgid(domain="tpuflow")
        message.set_content(digest.text)
        message.add_alternative(digest.html, subtype="html")
        return message
