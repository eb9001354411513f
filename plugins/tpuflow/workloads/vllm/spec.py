"""A vLLM benchmark: one warm server, and the loads to put on it."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from tpuflow.core.errors import BadInput
from tpuflow.core.model import Arguments, Model, OneOrMany, Text

MAX_LOADS = 100


def option_names(arguments: Iterable[str]) -> set[str]:
    """Return the options among a command's arguments. vLLM takes `_` for `-`."""
    return {word.partition("=")[0].replace("_", "-") for word in arguments if word.startswith("-")}


def _without(reasons: dict[str, str]) -> AfterValidator:
    def check(arguments: tuple[str, ...]) -> tuple[str, ...]:
        for option in sorted(option_names(arguments) & reasons.keys()):
            raise BadInput(f"cannot hold {option}: {reasons[option]}.")
        return arguments

    return AfterValidator(check)


_ADDRESS = dict.fromkeys(("--host", "--port", "--base-url"), "tpuflow picks the server's address")
_ClientArguments = Annotated[
    Arguments,
    _without(
        {
            **_ADDRESS,
            **dict.fromkeys(
                ("--result-dir", "--result-filename", "--append-result"),
                "tpuflow names the result file",
            ),
            "--dataset-name": "use the load's `dataset`",
            "--num-prompts": "use the load's `prompts`",
            "--random-input-len": "use the load's `input_tokens`",
            "--random-output-len": "use the load's `output_tokens`",
            "--request-rate": "use the load's `rate`",
            "--max-concurrency": "use the load's `concurrency`",
        }
    ),
]


def _unlimited_as_none(value: Any) -> Any:
    return None if str(value).lower() in ("inf", ".inf") else value


def _cache(location: str) -> str:
    if not re.fullmatch(r"gs://[a-z0-9][a-z0-9_.-]+(/.*)?|~?/[^:,]+", location):
        raise BadInput(f"{location!r} is neither a gs:// address nor a path like /mnt/data/cache.")
    return location.rstrip("/")


_Cache = Annotated[Text, AfterValidator(_cache)]


class Load(Model):
    """One run of `vllm bench serve`."""

    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}$")
    """Tells its metrics from those of other loads. Default: made of the fields below."""
    prompts: int = Field(default=200, ge=1, le=10**8)
    """How many requests to send."""
    input_tokens: int = Field(default=1024, ge=1, le=10**8)
    """The length of each prompt, with the `random` dataset."""
    output_tokens: int = Field(default=128, ge=1, le=10**8)
    """The length of each answer, with the `random` dataset."""
    rate: Annotated[
        Annotated[FiniteFloat, Field(gt=0)] | None, BeforeValidator(_unlimited_as_none)
    ] = None
    """Requests per second. Default: all at once."""
    concurrency: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """The most requests in flight. Default: no limit."""
    warmups: NonNegativeInt = 0
    """Requests to send first, and not measure."""
    dataset: str = Field(default="random", pattern=r"^[a-z][a-z0-9_-]{0,29}$")
    """One of the client's datasets. Give its own options in `args`."""
    args: _ClientArguments = ()
    """More arguments for the client, for this load."""

    @property
    def label(self) -> str:
        random = self.dataset == "random"
        parts = (
            f"in{self.input_tokens}-out{self.output_tokens}" if random else self.dataset,
            f"n{self.prompts}",
            self.rate and f"r{self.rate:g}".replace("+", ""),
            self.concurrency and f"c{self.concurrency}",
        )
        return self.name or "-".join(part for part in parts if part)


class Accuracy(Model):
    """An lm-eval task, run against the server after the loads."""

    task: str = Field(default="gsm8k", pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")
    """The task's name in lm-eval."""
    metric: str = Field(default="exact_match", pattern=r"^[^,\s]+$")
    """The score to gate, such as `acc`. It must pass under each of the task's filters."""
    min: FiniteFloat = Field(ge=0, le=1)
    """The lowest score that passes, as a fraction."""
    limit: PositiveInt | None = None
    """Use only this many samples."""
    concurrency: PositiveInt = 32
    """The most requests in flight."""
    args: Arguments = ()
    """More arguments for `lm_eval`."""


class Vllm(Model):
    """Serve a model with vLLM on one host, and measure it."""

    model: Text = Field(pattern=r"^[A-Za-z0-9_./][^\s,]*$")
    """A Hugging Face id, or a path on the worker."""
    loads: Annotated[tuple[Load, ...], OneOrMany, Field(max_length=MAX_LOADS)] = (Load(),)
    """Run in order, against the same server."""
    accuracy: Accuracy | None = None
    """Fail unless the model also answers well enough."""
    tensor_parallel: PositiveInt | None = None
    """How many devices to spread the model over. A TPU7x chip is two. Default: all."""
    server_args: Annotated[Arguments, _without(_ADDRESS)] = ()
    """More arguments for the server, such as `--max-model-len 2048`."""
    client_args: _ClientArguments = ()
    """More arguments for `vllm bench serve`, for every load."""
    model_cache: _Cache | None = None
    """Where to keep downloaded models: a folder on the worker, or a `gs://` address."""
    compile_cache: _Cache | None = None
    """Where to keep compiled programs: a folder on the worker, or a `gs://` address."""
    venv: Text | None = None
    """Run from this Python environment on the worker, not in Docker. `setup` can create it."""
    server: Annotated[Arguments, _without(_ADDRESS)] = ()
    """Another OpenAI-compatible server's command. It is given the model, `--host` and `--port`."""
    device: Literal["tpu", "cpu"] = "tpu"
    """With `cpu`, no chips are looked for, and results are filed apart. For demos."""

    @field_validator("loads")
    @classmethod
    def _distinct(cls, loads: tuple[Load, ...]) -> tuple[Load, ...]:
        labels = [load.label for load in loads]
        for label in labels:
            if labels.count(label) > 1:
                raise BadInput(f"two loads are called {label!r}. Give each a `name` of its own.")
        return loads

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not (self.loads or self.accuracy):
            raise BadInput("needs `loads` or `accuracy`: a test that measures nothing cannot pass.")
        return self
