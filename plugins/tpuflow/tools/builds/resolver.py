"""From a test, and what was typed, to builds. All of it happens before a TPU is asked for."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta

from tpuflow.cloud.git import GitRepository, UnknownRef
from tpuflow.core.builds import Build, Commit, Source
from tpuflow.core.errors import BadInput, StepRefused, TryAgain
from tpuflow.core.images import Image, ResolvedImage
from tpuflow.engine.images import ImageResolver, NoImage, NotYet
from tpuflow.tools.builds.names import BuildName, other_image, read_name
from tpuflow.tools.builds.tags import images_between
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class BuildResolver:
    """Raises BadInput for what waiting cannot mend, and TryAgain if a server stays silent."""

    images: ImageResolver

    def for_run(self, test: TestSpec, waited: float = 0) -> Build | NotYet | NoImage:
        """`waited` is how many seconds the run has been waiting for its build."""
        try:
            # First, so that a wrong ref is refused without waiting for an image.
            commit = self._own_commit(test.source) if test.source else None
        except TryAgain as trouble:
            if self.images.kind == "scheduled" and waited < self.images.settings.image_wait:
                return NotYet(str(trouble))
            raise
        if isinstance(commit, NoImage):
            return commit
        image = self.images.resolve(test.container, waited) if test.container else None
        if isinstance(image, NotYet | NoImage):
            return image
        return Build(commit=commit, image=image)

    def named(self, test: TestSpec, text: str | None) -> Build:
        """Return the build that was typed. What it leaves out is the test's own."""
        name = BuildName() if text is None else read_name(test, text)
        try:
            commit = self._named_commit(test.source, name.commit) if test.source else None
        except UnknownRef as error:
            if test.container and text and name.commit == text.strip():
                raise BadInput(f"{error} For a tag of the image, write image=TAG.") from None
            raise
        image = self._named_image(test.container, name.image) if test.container else None
        return Build(commit=commit, image=image)

    def between(self, test: TestSpec, good: Build, bad: Build) -> tuple[Build, ...]:
        """Return the builds from `good` to `bad`. Neighbours differ in one part only."""
        _check_ends(test, good, bad)
        commits: list[Commit | None] = [None]
        if test.source and good.commit and bad.commit:
            commits = [*self._repository(test.source).between(good.commit.hash, bad.commit.hash)]
        images: list[ResolvedImage | None] = [None]
        if test.container and good.image and bad.image:
            images = [*images_between(self.images, test.container, good.image, bad.image)]
        return (
            *(Build(commit=commits[0], image=image) for image in images),
            *(Build(commit=commit, image=images[-1]) for commit in commits[1:]),
        )

    def _own_commit(self, source: Source) -> Commit | NoImage:
        if self.images.kind != "backfill":
            return self._commit(source, source.ref)
        night, key = self.images.night, self._key(source, f"{source.ref} that night")
        if not (pinned := self.images.pins.get(key)):
            end = datetime.combine(night + timedelta(days=1), time.min, self.images.timezone)
            if not (commit := self._repository(source).commit_before(source.ref, end)):
                reason = f"{source.ref!r} of {source.git} had no commit yet on {night}."
                return NoImage(reason, skip=True)
            pinned = self.images.pins.pin(key, commit.model_dump_json())
        return Commit.model_validate_json(pinned)

    def _named_commit(self, source: Source, ref: str | None) -> Commit:
        commit = self._commit(source, ref) if ref else self._own_commit(source)
        if isinstance(commit, NoImage):
            raise BadInput(commit.reason)
        return commit

    def _commit(self, source: Source, ref: str) -> Commit:
        pins, key = self.images.pins, self._key(source, ref)
        if not (pinned := pins.get(key)):
            pinned = pins.pin(key, self._repository(source).commit(ref).model_dump_json())
        return Commit.model_validate_json(pinned)

    def _named_image(self, own: Image, text: str | None) -> ResolvedImage:
        if text:
            image = other_image(own, text, self.images.settings)
            found = replace(self.images, kind="manual").resolve(image)
        else:
            found = self.images.resolve(own.model_copy(update={"wait": 0}))
        if isinstance(found, NotYet | NoImage):
            raise BadInput(found.reason)
        # An old build that was asked for by name is no sign that builds have stopped.
        return found.model_copy(update={"stale": False}) if text else found

    def _key(self, source: Source, ref: str) -> str:
        text = f"{self.images.run_key} {source.git} {ref}"
        return f"commit:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"

    def _repository(self, source: Source) -> GitRepository:
        try:
            token = self.images.secret(source.token).strip() if source.token else None
        except StepRefused as error:
            raise BadInput(f"The token for {source.git} is missing: {error}") from None
        settings = self.images.settings
        return GitRepository(source, token, home=settings.home, timeout=settings.api_timeout)


def _check_ends(test: TestSpec, good: Build, bad: Build) -> None:
    """A stored build may be from before the test gained or lost its source or its image."""
    if not (test.source or test.container):
        raise BadInput(f"The test {test.name!r} has no `source` and no image, so it has no builds.")
    for which, build in (("good", good), ("bad", bad)):
        parts = (("commit", test.source, build.commit), ("image", test.container, build.image))
        for part, wanted, given in parts:
            if wanted and not given:
                raise BadInput(f"The {which} build has no {part}, which {test.name!r} needs.")
            if given and not wanted:
                raise BadInput(
                    f"The {which} build's {part} cannot be used: {test.name!r} has none."
                )
    if good.identity == bad.identity:
        raise BadInput(f"The good and the bad build are the same: {bad.label}.")
