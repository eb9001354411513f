"""What is under test: a commit, an image, or both. `Commit` and `Build` are stored formats."""

import re
from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator

from tpuflow.core.errors import BadInput
from tpuflow.core.images import ResolvedImage
from tpuflow.core.model import Model, Stored, Text, is_stored
from tpuflow.core.secrets import Secret

#: The checkout, in the working folder.
SOURCE_FOLDER = "src"
COMMIT_VARIABLE = "TPUFLOW_COMMIT"
#: Tells the driver which image to run, so that one list of steps serves every build.
IMAGE_VARIABLE = "TPUFLOW_BUILD_IMAGE"


def check_ref(ref: str) -> str:
    """Refuse what git could take for an option, a range, a pattern or a refspec."""
    if not re.fullmatch(r"[^\x00-\x20\x7f:?*\[\\]{1,255}", ref) or ref[0] in "-+^" or ".." in ref:
        raise BadInput(f"{ref[:80]!r} is not a branch, a tag or a commit's hash.")
    return ref


class Source(Model):
    """A git repository, which is checked out on every worker as `./src`."""

    git: Text
    """Its URL, or a path on the machine that runs tpuflow. A path is relative to the suite."""
    ref: Text = "HEAD"
    """A branch, a tag or a commit's hash. It is resolved once for each run."""
    token: Secret | None = None
    """For a private repository over HTTPS: a reference to a token that can read it."""
    username: Text = "x-access-token"
    """The user name that goes with the token."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"git": value} if isinstance(value, str) else value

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

    @property
    def identity(self) -> tuple[str | None, str | None]:
        """Two tags of one image are one build. A test with no source and no image has none."""
        return self.commit and self.commit.hash, self.image and self.image.digest

    @property
    def is_known(self) -> bool:
        return any(self.identity)

    @property
    def label(self) -> str:
        commit = self.commit and self.commit.hash[:10]
        image = self.image and (self.image.tag or self.image.digest[:19])
        return " on ".join(filter(None, (commit, image)))

    @property
    def versions(self) -> dict[str, str]:
        commit = {"commit": self.commit.hash} if self.commit else {}
        return commit | (self.image.versions if self.image else {})

    @property
    def variables(self) -> dict[str, str]:
        commit = {COMMIT_VARIABLE: self.commit.hash} if self.commit else {}
        return commit | ({IMAGE_VARIABLE: self.image.reference} if self.image else {})
