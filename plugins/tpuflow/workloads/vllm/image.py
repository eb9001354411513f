"""The image of a vLLM test that names none."""

from pydantic import ValidationError

from tpuflow.core.errors import BadInput
from tpuflow.core.images import Image
from tpuflow.core.validation import first_error
from tpuflow.settings import Settings

#: Upstream is renaming its image. The default, or a mirror of it, is looked for under both names.
OLD_NAME, NEW_NAME = "vllm/vllm-tpu", "vllm/vllm-jax"


def default_images(given: Image, settings: Settings) -> list[Image]:
    """Complete an image that has no name, once for each name that it may be found under."""
    image, name = _from_settings(given, settings), settings.vllm_image
    if not f"/{name}".endswith(f"/{OLD_NAME}"):
        return [image]
    return [image, image.model_copy(update={"name": name.removesuffix(OLD_NAME) + NEW_NAME})]


def _from_settings(given: Image, settings: Settings) -> Image:
    defaults = {
        "name": settings.vllm_image,
        "tag": None if given.digest else settings.vllm_image_tag,
        "max_age": settings.vllm_image_max_age,
    }
    try:
        return Image.model_validate(defaults | given.model_dump(exclude_none=True))
    except ValidationError as error:
        location, cause = first_error(error)
        setting = "vllm_image_tag" if location == ("tag",) else "vllm_image"
        raise BadInput(f"The setting {setting!r} (TPUFLOW_{setting.upper()}): {cause}") from None
