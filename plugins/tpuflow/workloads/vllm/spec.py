"""A vLLM benchmark: one warm server, and the loads to put on it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    FiniteFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from tpuflow.core.errors import BadInput
from tpuflow.core.model import Arguments, Model, OneOrMany, Text
from tpuflow.workloads.vllm.loads import (
    ADDRESS,
    MAX_LOADS,
    ClientArguments,
    Load,
    Script,
    Search,
    without,
)


def _refuse_twins(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"two {kind} are called {name!r}. Give each a `name` of its own.")


def _cache(location: str) -> str:
    if not re.fullmatch(r"gs://[a-z0-9][a-z0-9_.-]+(/.*)?|~?/[^:,]+", location):
        raise BadInput(f"{location!r} is neither a gs:// address nor a path like /mnt/data/cache.")
    return location.rstrip("/")


_Cache = Annotated[Text, AfterValidator(_cache)]


class Accuracy(Model):
    """An lm-eval task, run against the server after the loads."""

    task: str = Field(default="gsm8k", pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")
    """The task's name in lm-eval."""
    metric: str = Field(default="exact_match", pattern=r"^[^,\s]+$")
    """The score to check, such as `acc`. It must pass under each of the task's filters."""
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
    """Benchmark runs, made in order against the same server. Default: one load with default values.
    Write `[]` for none."""
    search: Annotated[tuple[Search, ...], OneOrMany, Field(max_length=MAX_LOADS)] = ()
    """After the loads, find the highest request rate that stays within a latency target."""
    accuracy: Accuracy | None = None
    """An accuracy check that the model must also pass."""
    tensor_parallel: PositiveInt | None = None
    """How many devices to spread the model over. A TPU7x chip has two. Default: all."""
    server_args: Annotated[Arguments, without(ADDRESS)] = ()
    """More arguments for the server, such as `--max-model-len 2048`."""
    client: Script = ()
    """Bash to run instead of `vllm bench serve`. Environment variables describe the server and the
    load to it."""
    client_args: ClientArguments = ()
    """More arguments for the client, for every load and search."""
    model_cache: _Cache | None = None
    """Where to keep downloaded models: a folder on the worker, or a `gs://` address."""
    compile_cache: _Cache | None = None
    """Where to keep compiled programs: a folder on the worker, or a `gs://` address."""
    venv: Text | None = None
    """Run from this Python environment on the worker, not in Docker. `setup` can create it."""
    server: Annotated[Arguments, without(ADDRESS)] = ()
    """The command of another OpenAI-compatible server. tpuflow adds the model, `--host` and
    `--port` to it."""
    device: Literal["tpu", "cpu"] = "tpu"
    """With `cpu`, tpuflow does not check for TPU chips, and keeps the results apart. This is meant
    for demos."""

    @field_validator("loads")
    @classmethod
    def _distinct(cls, loads: tuple[Load, ...]) -> tuple[Load, ...]:
        runs = [(load, rate) for load in loads for rate in load.rates]
        if len(runs) > MAX_LOADS:
            raise BadInput(f"has {len(runs)} rates in all, and the limit is {MAX_LOADS}.")
        labels = (label for load in loads for label in {load.label(rate) for rate in load.rates})
        _refuse_twins(labels, "loads")
        _refuse_twins((load.step_name(rate).removeprefix("load-") for load, rate in runs), "loads")
        return loads

    @field_validator("search")
    @classmethod
    def _distinct_searches(cls, searches: tuple[Search, ...]) -> tuple[Search, ...]:
        _refuse_twins((search.label for search in searches), "searches")
        return searches

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not (self.loads or self.search or self.accuracy):
            raise BadInput(
                "needs `loads`, `search` or `accuracy`: a test that measures nothing cannot pass."
            )
        return self
