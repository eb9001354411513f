"""Reads a build as it is typed after `--base`, `--head`, `--good` or `--bad`."""

import re
from dataclasses import dataclass

from pydantic import ValidationError

from tpuflow.core.errors import BadInput
from tpuflow.core.images import Image, split_name, split_reference
from tpuflow.core.validation import first_error
from tpuflow.settings import Settings
from tpuflow.workloads.spec import TestSpec
from tpuflow.workloads.vllm.image import default_images

_PART = r"(?:commit|image)\s*="


@dataclass(frozen=True)
class BuildName:
    """A part that is None is the test's own."""

    commit: str | None = None
    image: str | None = None


def read_name(test: TestSpec, text: str) -> BuildName:
    if not (test.source or test.container):
        raise BadInput(f"The test {test.name!r} has no `source` and no image, so it has no builds.")
    if not (text := text.strip()):
        raise BadInput("The name of a build is empty.")
    if re.match(_PART, text):
        return _read_parts(test, text)
    if test.container and (":" in text or not test.source):
        return BuildName(image=text)
    if ":" in text:
        raise _lacks(test, "image")
    return BuildName(commit=text)


def _read_parts(test: TestSpec, text: str) -> BuildName:
    parts: dict[str, str] = {}
    for part in re.split(rf",\s*(?={_PART})", text):
        key, value = (each.strip() for each in part.split("=", 1))
        if key in parts or not value:
            raise BadInput("Write a build as commit=REF, image=TAG or commit=REF,image=TAG.")
        if not (test.source if key == "commit" else test.container):
            raise _lacks(test, key)
        parts[key] = value
    return BuildName(**parts)


def _lacks(test: TestSpec, part: str) -> BadInput:
    if part == "commit":
        return BadInput(f"The test {test.name!r} has no `source`, so its builds are images.")
    return BadInput(
        f"The test {test.name!r} runs in no image, so its builds are branches, tags or hashes."
    )


def other_image(own: Image, text: str, settings: Settings) -> Image:
    """`text` is TAG, NAME:TAG, NAME@DIGEST or DIGEST."""
    if text.startswith("sha256:"):
        fields = {"digest": text}
    else:
        fields = split_reference(text) if re.search("[:@/]", text) else {"tag": text}
    try:
        asked = Image.model_validate(fields)
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(f"The {location[0]} of the build's image: {cause}") from None
    image = under_name(own, asked.name, settings) if asked.name else own
    return image.model_copy(update={"tag": asked.tag, "digest": asked.digest})


def under_name(own: Image, name: str, settings: Settings) -> Image:
    """The test's login is kept, but only for the registry that it was written for."""
    if split_name(name)[0] == split_name(str(completed(own, settings)[0].name))[0]:
        return own.model_copy(update={"name": name})
    return own.model_copy(update={"name": name, "username": None, "password": None})


def completed(own: Image, settings: Settings) -> list[Image]:
    """Return the test's image, once for each name that it may be found under."""
    return [own] if own.name else default_images(own, settings)
