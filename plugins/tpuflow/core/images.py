"""Container images: the one that a test asks for, and the build that it gets."""

import re
from datetime import date
from typing import Any, Self

from pydantic import field_validator, model_validator

from tpuflow.core.durations import Duration, Timeout
from tpuflow.core.errors import BadInput
from tpuflow.core.model import Model, Stored
from tpuflow.core.secrets import Secret
from tpuflow.core.tag_patterns import DATE, with_date

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?")
_PATH = re.compile(r"[a-z0-9]+(?:(?:[./]|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


def split_reference(text: str) -> dict[str, str]:
    """Return the fields of `Image` that `NAME[:TAG][@DIGEST]` gives."""
    rest, at, digest = text.strip().partition("@")
    # A colon or a slash within `{date:...}` separates nothing.
    name, colon, tag_start = rest.partition("{date:")[0].rpartition(":")
    tag = rest[len(name) + 1 :]
    if not colon or "/" in tag_start:  # That colon, if any, comes before a registry's port.
        name, colon = rest, ""
    return {
        **({"name": name} if name or not (colon or at) else {}),
        **({"tag": tag} if colon else {}),
        **({"digest": digest} if at else {}),
    }


def split_name(name: str) -> tuple[str, str]:
    """Return an image's registry and its repository there, by Docker's rules."""
    host, slash, path = name.partition("/")
    if not (slash and ("." in host or ":" in host or host == "localhost")):
        host, path = DOCKER_HUB, name
    return host, f"library/{path}" if host == DOCKER_HUB and "/" not in path else path


def is_google_registry(host: str) -> bool:
    return host == "gcr.io" or host.endswith((".gcr.io", "-docker.pkg.dev"))


class Image(Model):
    """A container image. Also written `NAME:TAG` or `NAME@DIGEST`."""

    name: str | None = None
    """The repository, including its registry unless that is Docker Hub. Default: the workload's
    image."""
    tag: str | None = None
    """A tag, or a pattern with `*` and a date, written `{date}` (YYYYMMDD) or like
    `{date:%Y-%m-%d}`. Default: `latest`, or the workload's tag if there is no `name`."""
    digest: str | None = None
    """One exact build, as `sha256:...`. The tag is then only a label."""
    username: str | None = None
    """The user name for a private registry. Google's registries use your Google credentials
    instead."""
    password: Secret | None = None
    """A secret reference, such as `variable:KEY`, to that user's password or token."""
    wait: Duration | None = None
    """How long a scheduled run waits for that night's image. Default: the `image_wait` setting."""
    max_age: Timeout | None = None
    """Flag the run as stale if the image is older than this. Default: no limit, or the workload's
    limit if there is no `name`."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return split_reference(value) if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _valid_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        host, path = split_name(name)
        if len(name) > 255 or not (_HOST.fullmatch(host) and _PATH.fullmatch(path)):
            # Not echoed: a pasted address may hold a password.
            raise BadInput(
                "is not an image name. Write it in lower case and without https://, "
                "like 'library/python' or 'us-docker.pkg.dev/project/repository/image'."
            )
        return name

    @field_validator("tag")
    @classmethod
    def _valid_tag(cls, tag: str | None) -> str | None:
        if tag is None:
            return None
        if not _TAG.fullmatch(with_date(tag, date(2000, 1, 1)).replace("*", "0", 4)):
            raise BadInput(f"{tag!r} is not a tag, nor a pattern like 'nightly-{DATE}-*'.")
        return tag

    @field_validator("digest")
    @classmethod
    def _valid_digest(cls, digest: str | None) -> str | None:
        if digest is not None and not DIGEST.fullmatch(digest):
            raise BadInput("is not a digest: that is 'sha256:' and 64 hexadecimal digits.")
        return digest

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise BadInput("needs both `username` and `password`, or neither.")
        return self

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return "".join(filter(None, (self.name, tag, digest)))


class ResolvedImage(Stored):
    """One build. All tests and attempts of a run use the same."""

    name: str
    tag: str | None = None
    digest: str
    #: The day it was built, where that was looked up.
    built: date | None = None
    #: It is older than its `max_age`.
    stale: bool = False

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.digest}"

    @property
    def versions(self) -> dict[str, str]:
        return {
            "image": f"{self.name}:{self.tag}" if self.tag else self.name,
            "image_digest": self.digest,
        }
