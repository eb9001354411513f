"""Which build a run tests. It is chosen once, before any TPU is asked for."""

import fnmatch
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from typing import Literal, Protocol

from google.auth.credentials import Credentials

from tpuflow.cloud.registry import Repository, access_token
from tpuflow.core.durations import format_duration
from tpuflow.core.errors import BadInput, StepRefused, TryAgain, nearest
from tpuflow.core.images import Image, ResolvedImage, is_google_registry, split_name
from tpuflow.core.secrets import Secret
from tpuflow.core.tag_patterns import DATE, date_in, has_date, with_date
from tpuflow.settings import Settings
from tpuflow.workloads.vllm.image import default_images

RunKind = Literal["scheduled", "backfill", "manual"]

#: Telling which of several builds is newest costs a look at each.
MAX_CANDIDATES = 20


class Pins(Protocol):
    def get(self, key: str) -> str | None: ...

    def pin(self, key: str, value: str) -> str:
        """Store the value unless the key has one, and return the one that stands."""


@dataclass(frozen=True)
class NotYet:
    """Ask again in a while."""

    reason: str


@dataclass(frozen=True)
class NoImage:
    reason: str
    #: A backfill skips its date. A scheduled run fails as stale.
    skip: bool


@dataclass(frozen=True)
class ImageResolver:
    """Resolves the images of one run."""

    settings: Settings
    night: date
    kind: RunKind
    pins: Pins
    #: The same for all of the run's tests, and for no other run's.
    run_key: str
    secret: Callable[[Secret], str]
    #: Called only for Google's registries.
    credentials: Callable[[], Credentials]
    timezone: tzinfo = UTC

    def resolve(self, image: Image, waited: float = 0) -> ResolvedImage | NotYet | NoImage:
        """`waited` is how many seconds the run has been waiting for it.

        Raises BadInput for what waiting cannot mend, and TryAgain if the registry stays silent.
        """
        candidates = _candidates(image, self.settings)
        image = candidates[0]
        key = f"image:{hashlib.sha256(f'{self.run_key} {image}'.encode()).hexdigest()}"
        may_wait = self.kind == "scheduled" and waited < (image.wait or 0)
        if not (pinned := self.pins.get(key)):
            try:
                found = self._look_up_any(candidates)
            except TryAgain as trouble:
                if may_wait:
                    return NotYet(str(trouble))
                raise
            if isinstance(found, str):
                return NotYet(found) if may_wait else self._give_up(found, waited)
            pinned = self.pins.pin(key, found.model_dump_json())
        build = ResolvedImage.model_validate_json(pinned)
        if image.max_age and not build.built:
            with self._repository(image.model_copy(update={"name": build.name})) as repository:
                build = build.model_copy(update={"built": self._day(repository, build.digest)})
        age = (self.night - (build.built or self.night)).total_seconds()
        return build.model_copy(update={"stale": bool(image.max_age and age > image.max_age)})

    def _give_up(self, reason: str, waited: float) -> NoImage:
        if self.kind == "manual":
            raise BadInput(reason)
        if self.kind == "backfill":
            return NoImage(reason, skip=True)
        return NoImage(f"{reason} Waited {format_duration(waited)} for it.", skip=False)

    def _look_up_any(self, images: list[Image]) -> ResolvedImage | str:
        """Take the newest build under any of the names. One that does not exist is passed over."""
        builds, reasons, refusals = [], [], []
        for image in images:
            try:
                found = self._look_up(image)
            except BadInput as error:
                refusals.append(error)
                continue
            if isinstance(found, str):
                reasons.append(found)
            elif image.digest or found.built == self.night:
                return found
            else:
                builds.append(found)
        if builds:
            return max(builds, key=lambda build: build.built or date.min)
        if reasons:
            return " ".join(reasons)
        raise refusals[0]

    def _look_up(self, image: Image) -> ResolvedImage | str:
        """Return the build, or why there is none."""
        with self._repository(image) as repository:
            if image.digest:
                if not repository.digest(image.digest):
                    raise BadInput(f"The registry has no build {image}.")
                return ResolvedImage(name=repository.name, tag=image.tag, digest=image.digest)
            if has_date(str(image.tag)):
                return self._nightly(repository, str(image.tag))
            return self._undated(repository, image)

    def _nightly(self, repository: Repository, pattern: str) -> ResolvedImage | str:
        """Only a manual run settles for an earlier night's build."""
        days = {tag: day for tag in repository.tags() if (day := date_in(tag, pattern))}
        latest = max((day for day in days.values() if day <= self.night), default=None)
        if latest == self.night or (latest and self.kind == "manual"):
            tags = [tag for tag, day in days.items() if day == latest]
            if build := _newest(repository, tags):
                return build.model_copy(update={"built": latest})
        wanted = with_date(pattern, self.night)
        before = (
            f"The latest earlier image is from {latest}."
            if latest
            else "No earlier night has one either."
        )
        return f"{self.night} has no image {repository.name}:{wanted}. {before}"

    def _undated(self, repository: Repository, image: Image) -> ResolvedImage | str:
        pattern = str(image.tag)
        tags = fnmatch.filter(repository.tags(), pattern) if "*" in pattern else [pattern]
        if not (build := _newest(repository, tags)):
            return f"There is no image {image}.{nearest(pattern, repository.tags())}"
        if not (image.max_age or self.kind == "backfill"):
            return build
        built = self._day(repository, build.digest)
        if self.kind == "backfill" and not (built and built <= self.night):
            when = f"was built on {built}" if built else "does not say when it was built"
            return f"{image} {when}, so it cannot be used for the night of {self.night}."
        return build.model_copy(update={"built": built})

    def _day(self, repository: Repository, digest: str) -> date | None:
        created = repository.created(digest)
        return created.astimezone(self.timezone).date() if created else None

    def _repository(self, image: Image) -> Repository:
        return Repository(str(image.name), self.login(image), timeout=self.settings.api_timeout)

    def login(self, image: Image) -> tuple[str, str] | None:
        if image.username and image.password:
            try:
                return image.username, self.secret(image.password)
            except StepRefused as error:
                raise BadInput(f"The password for {image.name} is missing: {error}") from None
        if is_google_registry(split_name(str(image.name))[0]):
            return "oauth2accesstoken", access_token(self.credentials())
        return None


def _candidates(image: Image, settings: Settings) -> list[Image]:
    """Fill in what the test left to the settings. The first is the one that the test asks for."""
    defaults = {"tag": None if image.digest else "latest", "wait": settings.image_wait}
    return [
        each.model_copy(update=defaults | {k: v for k, v in each if v is not None})
        for each in ([image] if image.name else default_images(image, settings))
    ]


def _newest(repository: Repository, tags: list[str]) -> ResolvedImage | None:
    """A tag list has no times, so among several builds each is asked for its own."""
    if len(tags) > MAX_CANDIDATES:
        raise BadInput(
            f"{len(tags)} tags of {repository.name} match, and the limit is {MAX_CANDIDATES}. "
            f"Narrow the pattern, for example with {DATE}."
        )
    builds = [
        ResolvedImage(name=repository.name, tag=tag, digest=digest)
        for tag in sorted(tags)
        if (digest := repository.digest(tag))
    ]
    if len(builds) > 1:
        builds.sort(key=lambda build: repository.created(build.digest) or _UNKNOWN)
    return builds[-1] if builds else None


_UNKNOWN = datetime.min.replace(tzinfo=UTC)
