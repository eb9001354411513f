"""What is under test: a commit, an image, or both. `Commit` and `Build` are stored formats."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator

from tpuflow.core.errors import BadInput
from tpuflow.core.images import DIGEST, ResolvedImage, split_reference
from tpuflow.core.model import Model, Stored, Text, is_stored
from tpuflow.core.secrets import Secret

#: The checkout, in the working folder.
SOURCE_FOLDER = "src"
COMMIT_VARIABLE = "TPUFLOW_COMMIT"
#: Tells the driver which image to run, so that one list of steps serves every build.
IMAGE_VARIABLE = "TPUFLOW_BUILD_IMAGE"

_HOST = r"(\w[\w.-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?"
_URL = re.compile(rf"(https?|ssh|git)://{_HOST}(/[^\s?#]*)?|file:///.+")


def check_ref(ref: str) -> str:
    """Refuse what git could take for an option, a range, a pattern or a refspec."""
    if not re.fullmatch(r"[^\x00-\x20\x7f:?*\[\\]{1,255}", ref) or ref[0] in "-+^" or ".." in ref:
        raise BadInput(f"{ref[:80]!r} is not a branch, a tag or a commit's hash.")
    return ref


def _check_repository(git: str) -> None:
    """No message repeats the value, which may hold a password."""
    if not git.strip():
        raise BadInput("must be a repository's URL or path.")
    if git.startswith("-"):
        raise BadInput("starts with '-', which git would take for an option.")
    if not git.isprintable() or git != git.strip():
        raise BadInput("holds a line break, an invisible character or a space at one end.")
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/]*@|[^/:]+:[^/]*@", git):
        raise BadInput(
            "has a user name, password or token in it. Take that out, and write "
            "`token: env:NAME` under `source`, with `username` if the host needs one."
        )
    if re.match(r"[\w+.-]*::", git):
        raise BadInput("names one of git's remote helpers. Give a URL or a path.")
    if re.match(r"[^/]*://|https?:|ssh:", git) and not _URL.fullmatch(git):
        raise BadInput(
            "is not a repository's URL. Write it like https://github.com/org/app, with no space, "
            "'?' or '#'. It may also start with ssh://, git://, http:// or file:///."
        )


class Source(Model):
    """A git repository, which is checked out on every worker as `./src`."""

    git: Text
    """Its URL, or a path on the machine that runs tpuflow. A path is relative to the suite."""
    ref: Text = "HEAD"
    """A branch, a tag or a commit's hash. It is resolved once for each run."""
    token: Secret | None = None
    """For a private repository over HTTPS: a secret reference to a token that can read it."""
    username: Text = "x-access-token"
    """The user name that goes with the token."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"git": value} if isinstance(value, str) else value

    @field_validator("git")
    @classmethod
    def _valid_git(cls, git: str, info: ValidationInfo) -> str:
        if not is_stored(info):
            _check_repository(git)
        return git

    @field_validator("token")
    @classmethod
    def _usable_token(cls, token: Secret | None, info: ValidationInfo) -> Secret | None:
        git = info.data.get("git", "https://")  # It is missing if it was refused.
        if token and not (is_stored(info) or git.startswith(("https://", "http://"))):
            raise BadInput("only works with an https:// URL. Give that, or leave it out.")
        return token

    @field_validator("username")
    @classmethod
    def _valid_username(cls, name: str, info: ValidationInfo) -> str:
        if not (is_stored(info) or (name and name.isprintable() and ":" not in name)):
            raise BadInput("must be a user's name: one line, with no colon.")
        return name

    @field_validator("ref")
    @classmethod
    def _valid_ref(cls, ref: str, info: ValidationInfo) -> str:
        return ref if is_stored(info) else check_ref(ref)

    @property
    def is_path(self) -> bool:
        """By git's rule: a colon before any slash makes it a URL, or `host:path` over SSH."""
        return self.git.startswith("file://") or not re.match(r"[^/]+:", self.git)


class Commit(Stored):
    #: In full.
    hash: str
    #: Its author's text, which may hold anything.
    subject: str = ""
    author: str = ""
    #: Its page, where the repository is on the web.
    link: str | None = None


class Build(Stored):
    commit: Commit | None = None
    image: ResolvedImage | None = None

    @classmethod
    def from_versions(cls, versions: Mapping[str, str]) -> "Build | None":
        """The image that a result's versions name, if they name one."""
        named = split_reference(versions.get("image", ""))
        if not (named.get("name") and DIGEST.fullmatch(digest := versions.get("image_digest", ""))):
            return None
        return cls(image=ResolvedImage(name=named["name"], tag=named.get("tag"), digest=digest))

    @property
    def identity(self) -> tuple[str | None, str | None]:
        """Two tags of one image are one build. A test with no source and no image has none."""
        return self.commit.hash if self.commit else None, self.image.digest if self.image else None

    @property
    def is_known(self) -> bool:
        return any(self.identity)

    @property
    def label(self) -> str:
        commit = self.commit.hash[:10] if self.commit else None
        image = (self.image.tag or self.image.digest[:19]) if self.image else None
        return " on ".join(filter(None, (commit, image)))

    @property
    def versions(self) -> dict[str, str]:
        commit = {"commit": self.commit.hash} if self.commit else {}
        return commit | (self.image.versions if self.image else {})

    @property
    def variables(self) -> dict[str, str]:
        commit = {COMMIT_VARIABLE: self.commit.hash} if self.commit else {}
        return commit | ({IMAGE_VARIABLE: self.image.reference} if self.image else {})
