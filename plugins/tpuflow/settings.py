"""Settings: arguments first, then `TPUFLOW_*` variables, then `config.toml` in `TPUFLOW_HOME`."""

import difflib
import ipaddress
import logging
import os
import re
import secrets
import tempfile
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from tpuflow.core.accelerators import GENERATIONS
from tpuflow.core.clusters import Cluster
from tpuflow.core.durations import DAY, HOUR, Duration, Timeout, parse_duration
from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.text import decode
from tpuflow.core.tpu import Tier
from tpuflow.core.validation import first_error

CONFIG_FILE = "config.toml"
DEPLOYMENT_FILE = "deployment.toml"

URL = r"^https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/\S*)?$"
_DURATION = re.compile(r"(.*_)?(wait|max_age)|keep_on_failure|startup")
_DURATION_IN_A_TEST = re.compile(rf"{_DURATION.pattern}|(.*_)?timeout")

log = logging.getLogger(__name__)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TPUFLOW_",
        env_ignore_empty=True,
        allow_inf_nan=False,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    home: Path = Path("~/.tpuflow")
    """The folder for local state: `config.toml`, and by default the database and artifacts."""
    project: str | None = None
    """The Google Cloud project to use for TPUs that do not name one."""
    deployment: str | None = Field(default=None, pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")
    """This installation's id. It is a label on its TPUs, so that cleanup skips all others."""
    secret: SecretStr | None = Field(default=None, min_length=16)
    """At least 16 random characters. tpuflow derives the SSH keys for its TPUs from them."""
    realm: str = "cloud"
    """A name that keeps sets of results apart in one database. Results are compared only with
    others of the same name. The emulator sets it to `emulator`."""

    api_endpoint: str = "tpu.googleapis.com:443"
    """The Cloud TPU API, as host and port. A loopback address is called without TLS or
    credentials."""
    tpu_alpha_endpoint: str = Field(default="https://tpu.googleapis.com/v2alpha1/", pattern=URL)
    """The version of the Cloud TPU API that accepts flex-start requests."""
    compute_endpoint: str = "https://compute.googleapis.com/compute/v1/"
    """The Compute Engine API."""
    gke_endpoint: str = Field(default="https://container.googleapis.com/v1/", pattern=URL)
    """The GKE API, which gives the address of a cluster."""
    os_login_endpoint: str = Field(default="https://oslogin.googleapis.com/v1/", pattern=URL)
    """The OS Login API."""
    resource_manager_endpoint: str = Field(
        default="https://cloudresourcemanager.googleapis.com/v1/", pattern=URL
    )
    """The Resource Manager API, which `tpuflow doctor` asks about permissions."""
    api_timeout: PositiveFloat = 30
    """How many seconds one API call may take."""
    poll_interval: PositiveFloat = 5
    """How many seconds to wait between checks of the API and of the workers."""

    clusters: tuple[Cluster, ...] = ()
    """The GKE clusters in which `tpuflow list`, the results page and the sweeper look for TPUs.
    Each has a `name` and a `location`, and optionally a `namespace` and a `project`."""
    gke_route: Literal["auto", "dns", "external", "internal"] = "auto"
    """Which endpoint of a cluster to call. `auto` uses the IP endpoint, or the DNS endpoint if the
    cluster has no other."""

    ssh_user: str = Field(default="tpuflow", pattern=r"^[a-z_][a-z0-9_.-]{0,31}$")
    """The Linux user that jobs run as."""
    ssh_port: int = Field(default=22, ge=1, le=65535)
    """The workers' SSH port."""
    ssh_timeout: PositiveFloat = 20
    """How many seconds a worker may take to connect or to answer. It applies on GKE too."""
    ssh_check_host_keys: bool = True
    """Refuse a worker if its host key differs from the one that the cloud reported, or from the one
    seen at an earlier login."""
    ssh_route: Literal["auto", "internal", "external", "jump", "iap"] = "auto"
    """How to reach the workers: directly, through a jump host, or through IAP."""
    ssh_jump_host: str | None = Field(default=None, pattern=r"^([^@\s]+@)?[\w.\[\]:-]+$")
    """A machine that can reach the workers, as `[user@]host[:port]`."""
    ssh_jump_key: Path | None = None
    """The private key file for the jump host. Default: the keys that `ssh` would try."""
    ssh_jump_known_hosts: Path | None = None
    """A file that holds the jump host's key. Default: `~/.ssh/known_hosts`."""
    os_login: Literal["auto", "on", "off"] = "auto"
    """Whether to log in through OS Login. `auto` follows `enable-oslogin` in the TPU's metadata, or
    else in the project's."""
    os_login_account: str | None = Field(default=None, pattern=r"^[^@\s/]+@[\w.-]+$")
    """The e-mail address of your Google account. Set it if OS Login is in use and the credentials
    do not include the address."""
    internet_probe: str | None = Field(default=None, pattern=URL)
    """The URL that `tpuflow doctor` asks workers to fetch, to check their internet access. Default:
    `https://github.com/`, or none on the emulator."""

    database_url: SecretStr | None = None
    """The results database, as a SQLAlchemy URL. Default: a SQLite file in `home`."""
    artifacts: str | None = None
    """The folder or `gs://` address for logs and outputs. Default: `artifacts` in `home`."""
    artifacts_timeout: PositiveFloat = 120
    """How many seconds it may take to copy one step's artifacts there. If it takes longer, they
    stay in `home`."""
    prices: dict[str, NonNegativeFloat] = {}
    """Your prices in USD per chip-hour, to use instead of list prices. A key is a TPU version such
    as `v6e`, or a version and a tier, as in `{"v6e:spot": 1.1}`."""

    vllm_image: str = "vllm/vllm-tpu"
    """The container image for vLLM tests that do not name one."""
    vllm_image_tag: str = "nightly-{date}-*"
    """The tag of that image, such as `latest`. A pattern may contain `{date}` (YYYYMMDD) and
    `*`."""
    vllm_image_max_age: Timeout = 3 * DAY
    """A run is flagged as stale if its build of that image is older than this."""
    image_wait: Duration = 2 * HOUR
    """How long a scheduled run waits for that night's image to be published."""

    suites: Path | None = None
    """The folder of YAML suites. Default: `include/suites`, or `suites` beside the DAGs."""
    monitoring_dashboard: str | None = None
    """The id of the monitoring dashboard that tpuflow's Terraform creates. Tasks link to it."""
    debugging_dashboard: str | None = None
    """The id of the debugging dashboard that tpuflow's Terraform creates. Tasks link to it."""
    test_overlay: dict[str, Any] = {}
    """Test fields to merge into every test, for example in a staging copy of Airflow. The results
    of such runs stay out of the baseline."""

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """Read all sources, and explain what is wrong with any."""
        variables = _read_variables()
        chosen = {**variables, **given}
        home = Path(chosen.get("home", cls.model_fields["home"].default)).expanduser().resolve()
        config = _read_config(home)
        try:
            return cls(**{**_read_toml(home / DEPLOYMENT_FILE), **config, **chosen, "home": home})
        except ValidationError as error:
            location, cause = first_error(error)
            name, *inner = map(str, location)
            place = _place(home / CONFIG_FILE, name) if name in config.keys() - chosen else ""
            raise BadInput(place + _wrong(name, ": ".join([*inner, cause]))) from None

    @property
    def api_is_local(self) -> bool:
        return is_loopback(self.api_endpoint.rpartition(":")[0].strip("[]"))

    def clusters_in(self, project: str) -> list[Cluster]:
        own = (
            each for each in self.clusters if project == (each.project or self.project or project)
        )
        return list(dict.fromkeys(each.model_copy(update={"project": project}) for each in own))

    def identity(self) -> tuple[str, str]:
        """Return the deployment's id and secret."""
        if self.deployment and self.secret:
            return self.deployment, self.secret.get_secret_value()
        raise BadInput(
            "tpuflow has no deployment id and secret. Set TPUFLOW_DEPLOYMENT and TPUFLOW_SECRET, "
            f"or run `tpuflow list` once to have them written to {self.home / DEPLOYMENT_FILE}."
        )

    def with_identity(self) -> "Settings":
        """Return settings that have a deployment id and secret, made on first use."""
        if self.deployment and self.secret:
            return self
        stored = _create_once(
            self.home / DEPLOYMENT_FILE,
            f'deployment = "{secrets.token_hex(6)}"\nsecret = "{secrets.token_urlsafe(32)}"\n',
        )
        return self.model_copy(
            update={
                "deployment": self.deployment or stored["deployment"],
                "secret": self.secret or SecretStr(stored["secret"]),
            }
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_variables() -> dict[str, Any]:
    try:
        variables = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise BadInput(f"A TPUFLOW_* variable is not valid JSON: {error}.") from None
    for name, value in variables.items():
        _check_written(name, value)
    for name in os.environ:
        if name.upper().startswith("TPUFLOW_"):
            _warn_of_a_typo(name)
    return variables


@cache
def _warn_of_a_typo(variable: str) -> None:
    """Not an error, as jobs and other programs have variables with this prefix too."""
    name = variable.lower().removeprefix("tpuflow_")
    if name in Settings.model_fields:
        return
    if close := difflib.get_close_matches(name, Settings.model_fields, cutoff=0.85):
        log.warning("%s is not a setting. Did you mean TPUFLOW_%s?", variable, close[0].upper())


def _read_config(home: Path) -> dict[str, Any]:
    path = home / CONFIG_FILE
    config = _read_toml(path, decode)
    for name, value in config.items():
        try:
            _check_written(name, value)
            if name == "home" and Path(str(value)).expanduser().resolve() != home:
                raise BadInput(
                    "`home` cannot be set in this file, which is itself read from there. "
                    "Set TPUFLOW_HOME."
                )
        except BadInput as error:
            raise BadInput(f"{_place(path, name)}{error}") from None
    return config


def _place(path: Path, name: str) -> str:
    text = decode(path.read_bytes())
    found = re.search(rf"""^[ \t\["']*{re.escape(name)}\b""", text, re.M)
    line = text.count("\n", 0, found.start()) + 1 if found else 1
    return f"{path}:{line}: "


def _check_written(name: str, value: Any) -> None:
    if name not in Settings.model_fields:
        raise BadInput(_unknown(name))
    try:
        _check_value(name, value)
    except BadInput as error:
        raise BadInput(_wrong(name, str(error))) from None


def _check_value(name: str, value: Any) -> None:
    """Files and variables are checked as strictly as suites. Python may still give seconds."""
    if isinstance(value, bool) and Settings.model_fields[name].annotation in (int, float):
        raise BadInput("must be a number.")
    if _DURATION.fullmatch(name):
        parse_duration(str(value))
    elif name == "prices" and isinstance(value, dict):
        _check_prices(value)
    elif name == "test_overlay":
        _check_durations(value)
    elif name == "artifacts" and re.match(r"gs:(?!//[a-z0-9])", str(value), re.I):
        raise BadInput("a bucket is written like gs://my-bucket/tpuflow.")
    elif name == "api_endpoint" and re.match("https?://", str(value)):
        raise BadInput("write a host and its port, like tpu.googleapis.com:443.")
    elif name == "compute_endpoint" and not re.match(URL, str(value)):
        raise BadInput("write a URL that starts with https://.")


def _check_prices(prices: dict[str, Any]) -> None:
    generations = [*GENERATIONS, "v5e"]
    for key, price in prices.items():
        generation, colon, tier = key.partition(":")
        if key in Settings.model_fields:
            raise BadInput(f"{key!r} is a setting of its own. Move it above [prices].")
        if generation not in generations:
            raise BadInput(
                f"{generation!r} is not a TPU generation. Choose from {', '.join(generations)}."
            )
        if colon and tier not in list(Tier):
            raise BadInput(f"{tier!r} is not a tier. Choose from {', '.join(Tier)}.")
        if isinstance(price, bool):
            raise BadInput(f"the price of {key!r} must be a number.")


def _check_durations(fields: Any) -> None:
    for item in fields if isinstance(fields, list) else ():
        _check_durations(item)
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if _DURATION_IN_A_TEST.fullmatch(name) and value is not None:
            parse_duration(str(value))
        elif name not in ("env", "secrets", "labels", "metadata", "metrics", "dimensions"):
            _check_durations(value)


def _read_toml(
    path: Path, as_text: Callable[[bytes], str] = lambda data: data.decode("utf-8-sig")
) -> dict[str, Any]:
    """The default is for the file that tpuflow writes, and that every task reads."""
    try:
        return tomllib.loads(as_text(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: {error}") from None


def _create_once(path: Path, text: str) -> dict[str, Any]:
    """Link a finished file (mode 0600) into place, so that racing first uses agree."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(text)
        draft.flush()
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return _read_toml(path)
    return tomllib.loads(text)


def _unknown(name: str) -> str:
    return f"There is no setting {name!r}.{nearest(name.lower(), Settings.model_fields)}"


def _wrong(name: str, cause: str) -> str:
    if name not in Settings.model_fields:
        return _unknown(name)
    stop = "" if cause.endswith((".", "?")) else "."
    return f"The setting {name!r} (TPUFLOW_{name.upper()}) is wrong: {cause}{stop}"
