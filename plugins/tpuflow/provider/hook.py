"""Settings, credentials and secrets, as Airflow keeps them."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from airflow.sdk import BaseHook, Connection, Variable
from airflow.sdk.exceptions import AirflowNotFoundException

from tpuflow.core.errors import BadInput, StepRefused
from tpuflow.core.secrets import Secret

if TYPE_CHECKING:
    from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
    from google.auth.credentials import Credentials

    from tpuflow.settings import Settings


class TpuHook(BaseHook):
    """Gives tpuflow's settings and Google credentials. Nothing is read until it is needed.

    :param gcp_conn_id: The Google Cloud connection.
    :param impersonation_chain: A service account to act as, or a chain that ends in it.
    :param tpuflow_conn_id: A connection whose login, password and extras are the deployment's id,
        its secret and other settings. The default one need not exist.
    """

    conn_name_attr = "tpuflow_conn_id"
    default_conn_name = "tpuflow_default"
    conn_type = "tpuflow"
    hook_name = "tpuflow"

    def __init__(
        self,
        gcp_conn_id: str = "google_cloud_default",
        impersonation_chain: str | Sequence[str] | None = None,
        tpuflow_conn_id: str = default_conn_name,
    ) -> None:
        super().__init__()
        self.gcp_conn_id = gcp_conn_id
        self.impersonation_chain = impersonation_chain
        self.tpuflow_conn_id = tpuflow_conn_id

    @classmethod
    def from_stored(cls, arguments: Mapping[str, Any]) -> Self:
        """Another release may have stored more arguments."""
        known = ("gcp_conn_id", "impersonation_chain", "tpuflow_conn_id")
        return cls(**{name: arguments[name] for name in known if name in arguments})

    @classmethod
    def loaded(cls, arguments: Mapping[str, Any]) -> Self:
        """Like `from_stored`, having made the calls that would block an event loop."""
        hook = cls.from_stored(arguments)
        _ = hook.settings, hook.credentials
        return hook

    @property
    def arguments(self) -> dict[str, Any]:
        """What another process needs to build the same hook. It holds no secret."""
        chain = self.impersonation_chain
        return {
            "gcp_conn_id": self.gcp_conn_id,
            "impersonation_chain": chain if chain is None or isinstance(chain, str) else [*chain],
            "tpuflow_conn_id": self.tpuflow_conn_id,
        }

    @cached_property
    def settings(self) -> "Settings":
        from tpuflow.settings import Settings

        return Settings.load(**self._from_connection)

    @cached_property
    def _from_connection(self) -> dict[str, Any]:
        connection = _find_connection(self.tpuflow_conn_id)
        if connection is None:
            if self.tpuflow_conn_id != self.default_conn_name:
                raise BadInput(f"There is no Airflow connection {self.tpuflow_conn_id!r}.")
            return {}
        given = {"deployment": connection.login, "secret": connection.password}
        given |= connection.extra_dejson
        if database := given.pop("database_conn_id", None):
            given["database_url"] = _database_url(database)
        return {name: value for name, value in given.items() if value not in (None, "")}

    @cached_property
    def google(self) -> "GoogleBaseHook":
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

        try:
            return GoogleBaseHook(self.gcp_conn_id, self.impersonation_chain)
        except AirflowNotFoundException:
            raise BadInput(
                f"There is no Airflow connection {self.gcp_conn_id!r}. Add one of the type Google "
                "Cloud; left empty, it uses the machine's default credentials."
            ) from None

    @cached_property
    def credentials(self) -> "Credentials":
        from google.auth.exceptions import DefaultCredentialsError

        try:
            return self.google.get_credentials()
        except DefaultCredentialsError as error:
            raise BadInput(
                f"No Google Cloud credentials. Give the connection {self.gcp_conn_id!r} a key "
                f"file, or set GOOGLE_APPLICATION_CREDENTIALS. ({error})"
            ) from None

    @property
    def project(self) -> str | None:
        return self.settings.project or (self.credentials and self.google.project_id) or None

    def reveal(self, secret: Secret) -> str:
        if secret.env:
            value = os.environ.get(secret.env)
        elif secret.variable:
            value = Variable.get(secret.variable, default=None)
        else:
            connection = _find_connection(secret.connection or "")
            value = connection.password if connection else None
        if not value:
            raise StepRefused(f"{secret} is not set.")
        return str(value)

    def check_settings(self, executor: str) -> None:
        """Refuse state that only one machine has, where tasks run on several."""
        settings = self.settings
        if "LocalExecutor" in executor and "," not in executor:
            settings.identity()
            return
        url = settings.database_url.get_secret_value() if settings.database_url else "sqlite"
        local = {
            "TPUFLOW_DATABASE_URL": url.startswith("sqlite"),
            "TPUFLOW_ARTIFACTS": not _may_be_shared(settings.artifacts, settings.home),
            "TPUFLOW_DEPLOYMENT": not self._is_given("deployment"),
            "TPUFLOW_SECRET": not self._is_given("secret"),
        }
        if names := [name for name, is_local in local.items() if is_local]:
            raise BadInput(
                f"With {executor}, tasks run on several machines, which must share the results "
                "database, the artifacts, and the deployment's id and secret. "
                f"Set {' and '.join(names)}, or the same in the connection "
                f"{self.tpuflow_conn_id!r}, to what all of them can reach."
            )

    def _is_given(self, name: str) -> bool:
        """Otherwise it comes from a file, and each machine may have made up its own."""
        return name in self._from_connection or bool(os.getenv(f"TPUFLOW_{name.upper()}"))


def _may_be_shared(artifacts: str | None, home: Path) -> bool:
    """A bucket is. An absolute path outside the local state is taken to be a shared mount."""
    address = (artifacts or "").removeprefix("file://")
    folder = Path(address)
    return "://" in address or (folder.is_absolute() and not folder.resolve().is_relative_to(home))


def _find_connection(conn_id: str) -> Connection | None:
    try:
        return Connection.get(conn_id)  # type: ignore[no-any-return]
    except AirflowNotFoundException:
        return None


def _database_url(conn_id: str) -> str:
    from sqlalchemy import URL

    found = _find_connection(conn_id)
    if found is None:
        raise BadInput(f"There is no Airflow connection {conn_id!r} for the results database.")
    options = {
        key: str(value) for key, value in found.extra_dejson.items() if key.startswith("ssl")
    }
    url = URL.create(
        "postgresql", found.login, found.password, found.host, found.port, found.schema, options
    )
    return url.render_as_string(hide_password=False)
