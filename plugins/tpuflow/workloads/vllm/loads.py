"""The requests to put on a server: at given rates, or in search of the highest."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tpuflow.core.durations import MINUTE, Timeout, format_duration
from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.metrics import Metric, split_label
from tpuflow.core.model import Arguments, Model, OneOrMany, Text, is_stored
from tpuflow.workloads.vllm.driver.rates import candidates, most_probes
from tpuflow.workloads.vllm.readers import SEARCH_METRICS, SERVE_METRICS

MAX_LOADS = 100
#: In percent. The regression rule ignores a drop of up to 2%, which is two such steps.
FINE_RESOLUTION = 1
#: The client writes `p99` and `p99.9`, never `p99.0`.
LATENCY = re.compile(
    r"(?:mean|median|p([1-9]?\d(?:\.\d{0,3}[1-9])?|100))_(?:ttft|tpot|itl|e2el)_ms"
)
_USUAL_LATENCIES = [
    f"{statistic}_{latency}_ms"
    for statistic in ("mean", "median", "p90", "p99")
    for latency in ("ttft", "tpot", "itl", "e2el")
]
_LOAD_DIMENSIONS = {"request_rate", "max_concurrency", "burstiness", "load", "model"}
#: For the client to start, and for the last answers to come.
PROBE_OVERHEAD = 5 * MINUTE


def option_names(arguments: Iterable[str]) -> set[str]:
    """Return the options among a command's arguments. vLLM takes `_` for `-`."""
    return {word.partition("=")[0].replace("_", "-") for word in arguments if word.startswith("-")}


def without(reasons: dict[str, str]) -> AfterValidator:
    def check(arguments: tuple[str, ...]) -> tuple[str, ...]:
        for option in sorted(option_names(arguments) & reasons.keys()):
            raise BadInput(f"cannot hold {option}: {reasons[option]}.")
        return arguments

    return AfterValidator(check)


ADDRESS = dict.fromkeys(("--host", "--port", "--base-url"), "tpuflow picks the server's address")
ClientArguments = Annotated[
    Arguments,
    without(
        {
            **ADDRESS,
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


def _not_blank(lines: tuple[str, ...]) -> tuple[str, ...]:
    if lines and not "".join(lines).strip():
        raise BadInput("is blank. Leave it out to use `vllm bench serve`.")
    return lines


Script = Annotated[tuple[Text, ...], OneOrMany, AfterValidator(_not_blank)]


def _unlimited_as_none(value: Any) -> Any:
    return None if str(value).lower() in ("inf", ".inf") else value


_Positive = Annotated[FiniteFloat, Field(gt=0)]
_Rate = Annotated[_Positive | None, BeforeValidator(_unlimited_as_none)]
_Rates = Annotated[tuple[_Rate, ...], Field(min_length=1, max_length=MAX_LOADS)]
_ONE: TypeAdapter[Any] = TypeAdapter(_Rate, config=ConfigDict(defer_build=True))
_MANY: TypeAdapter[Any] = TypeAdapter(_Rates, config=ConfigDict(defer_build=True))


def _one_or_many(value: Any) -> Any:
    """Left to the union, a bad item of a list would be reported as "not a number"."""
    return (_MANY if isinstance(value, list | tuple | range) else _ONE).validate_python(value)


def rate_text(rate: float | None) -> str:
    """As in a series' `request_rate`."""
    return f"{rate:g}" if rate else "inf"


def _rate_part(rate: float | None) -> str:
    return f"r{rate_text(rate)}".replace("+", "")


class Requests(Model):
    """What loads and searches have in common."""

    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}$")
    """A name that identifies its metrics. Default: a name built from the fields below."""
    prompts: int = Field(default=200, ge=1, le=10**8)
    """How many requests to send."""
    input_tokens: int = Field(default=1024, ge=1, le=10**8)
    """The length of each prompt, with the `random` dataset."""
    output_tokens: int = Field(default=128, ge=1, le=10**8)
    """The length of each answer, with the `random` dataset."""
    concurrency: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """The most requests in flight. Default: no limit."""
    warmups: NonNegativeInt = 0
    """How many requests to send before measuring starts."""
    dataset: str = Field(default="random", pattern=r"^[a-z][a-z0-9_-]{0,29}$")
    """One of the client's datasets. Give its own options in `args`."""
    args: ClientArguments = ()
    """More arguments for the client."""
    client: Script = ()
    """Bash to run as the client. Default: `vllm.client`."""
    metrics: dict[str, Metric] = {}
    """Rules for its own metrics, in addition to the test's `metrics`."""

    @field_validator("metrics")
    @classmethod
    def _fit_a_report(cls, rules: dict[str, Metric], info: ValidationInfo) -> dict[str, Metric]:
        for name, rule in rules.items():
            if rule.regex and not is_stored(info):
                raise BadInput(
                    f"cannot read {name!r} by `regex`. That is for the test's `metrics`."
                )
            if rule.skip_first and not is_stored(info):
                raise BadInput(f"has one value of {name!r}, so none to skip. Use `warmups`.")
        return rules

    def _label(self, rate: float | None = None) -> str:
        random = self.dataset == "random"
        parts = (
            f"in{self.input_tokens}-out{self.output_tokens}" if random else self.dataset,
            f"n{self.prompts}",
            rate and _rate_part(rate),
            self.concurrency and f"c{self.concurrency}",
        )
        return self.name or "-".join(part for part in parts if part)


class Load(Requests):
    """One run of `vllm bench serve`, or one for each of its rates."""

    rate: Annotated[_Rate | _Rates, BeforeValidator(_one_or_many)] = None
    """Requests per second, or a list such as `[1, 4, inf]`. Default: `inf`, all at once."""

    @field_validator("rate")
    @classmethod
    def _distinct(cls, rate: Any) -> Any:
        texts = [rate_text(each) for each in rate] if isinstance(rate, tuple) else []
        for text in texts:
            if texts.count(text) > 1:
                raise BadInput(f"has {text} twice.")
        return rate

    @model_validator(mode="after")
    def _rules_can_apply(self) -> Self:
        for name, where in map(split_label, self.metrics):
            if not (name in SERVE_METRICS or LATENCY.fullmatch(name)):
                usual = (*SERVE_METRICS, *_USUAL_LATENCIES)
                raise BadInput(f"`metrics`: a load reports no {name!r}.{nearest(name, usual)}")
            if unknown := sorted(where.keys() - _LOAD_DIMENSIONS):
                raise BadInput(f"`metrics`: {name} has no {unknown[0]!r}. Name a `request_rate`.")
            if where.get("request_rate") not in (None, *map(rate_text, self.rates)):
                raise BadInput(f"`metrics`: the load has no rate {where['request_rate']}.")
        return self

    @property
    def rates(self) -> tuple[float | None, ...]:
        return self.rate if isinstance(self.rate, tuple) else (self.rate,)

    def label(self, rate: float | None) -> str:
        """The same in a list as alone. A named load's series differ in `request_rate`."""
        return self._label(rate)

    def step_name(self, rate: float | None) -> str:
        is_shared = self.name and isinstance(self.rate, tuple)
        return f"load-{self.name}-{_rate_part(rate)}" if is_shared else f"load-{self.label(rate)}"


class Search(Requests):
    """A search for the highest request rate that stays within a latency target."""

    prompts: int = Field(default=1000, ge=1, le=10**8)
    """How many requests to send at each rate that is tried."""
    target: dict[str, _Positive] = Field(min_length=1)
    """Latency limits in milliseconds, as in `{p99_e2el_ms: 5000}`. A rate must meet all of them."""
    min_rate: FiniteFloat = Field(default=1, ge=0.001, le=10**6)
    """The lowest rate to try, in requests per second. If it misses the target, the test fails."""
    max_rate: FiniteFloat = Field(default=128, ge=0.001, le=10**6)
    """The highest rate to try."""
    resolution: FiniteFloat = Field(default=FINE_RESOLUTION, ge=0.1, le=100)
    """The step between rates, in percent. Doubling it saves one run."""
    timeout: Timeout | None = None
    """How long the whole search may take. Default: enough for the longest possible search, with
    every run at `min_rate`."""

    @field_validator("metrics")
    @classmethod
    def _reported(cls, rules: dict[str, Metric]) -> dict[str, Metric]:
        for name in (split_label(key)[0] for key in rules):
            if name not in SEARCH_METRICS:
                raise BadInput(f"a search has no {name!r}, only {', '.join(SEARCH_METRICS)}.")
        return rules

    @field_validator("target")
    @classmethod
    def _latencies(cls, target: dict[str, float]) -> dict[str, float]:
        for name in target:
            if not LATENCY.fullmatch(name):
                raise BadInput(
                    f"{name!r} is not one of the client's latencies. Those are like p99_e2el_ms: "
                    "mean, median or a percentile, of ttft, tpot, itl or e2el."
                )
        return target

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min_rate >= self.max_rate:
            raise BadInput(
                f"`min_rate` ({self.min_rate:g}) must be below `max_rate` ({self.max_rate:g})."
            )
        if self.timeout and self.timeout < (shortest := self.prompts / self.max_rate):
            raise BadInput(
                f"`timeout` is too short: {self.prompts} prompts take "
                f"{format_duration(shortest)} to send even at `max_rate`."
            )
        return self

    @model_validator(mode="after")
    def _can_be_missed(self) -> Self:
        """The client writes 0 for a latency that no request had."""
        between_tokens = [name for name in self.target if name.endswith(("tpot_ms", "itl_ms"))]
        if between_tokens and self.dataset == "random" and self.output_tokens == 1:
            raise BadInput(f"has no {between_tokens[0]} to measure with one output token.")
        return self

    @property
    def label(self) -> str:
        return self._label()

    @property
    def time_limit(self) -> float:
        probes = most_probes(candidates(self.min_rate, self.max_rate, self.resolution))
        return self.timeout or probes * (self.prompts / self.min_rate + PROBE_OVERHEAD)
