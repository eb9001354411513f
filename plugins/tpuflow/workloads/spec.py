"""A test as users write it, and the workload that one of its keys chooses."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from tpuflow.core.builds import Source
from tpuflow.core.errors import BadInput
from tpuflow.core.experiments import FEWEST_BISECT_RUNS, FEWEST_PAIRS, MOST_PAIRS, MOST_RUNS
from tpuflow.core.images import Image
from tpuflow.core.metrics import Metric
from tpuflow.core.model import Arguments, OneOrMany, Text, VariableName, is_stored
from tpuflow.core.names import OwnerName
from tpuflow.core.secrets import Secret
from tpuflow.core.specs import JOB_VARIABLES, LeaseSpec
from tpuflow.core.steps import Report, Stall, Step
from tpuflow.registry import Registry
from tpuflow.results.readers import READERS

TEST_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,149}$"

Spec = TypeVar("Spec")


class Workload(ABC, Generic[Spec]):
    """What a test runs. Its entry point's name is its key in a test."""

    #: The model of what stands under its key. The trigger form can set a field called `model`.
    spec_type: ClassVar[type[BaseModel] | None] = None
    #: What messages call it, if not its key.
    title: ClassVar[str | None] = None
    #: A field of the spec that is set in place of `image`, to run on the host.
    instead_of_image: ClassVar[str | None] = None
    #: A package within `tpuflow.workloads` that adds commands to the driver.
    driver: ClassVar[str | None] = None

    def __init__(self, test: "TestSpec", spec: Spec) -> None:
        self.test, self.spec = test, spec

    @abstractmethod
    def steps(self) -> Sequence[Step]:
        """What follows the test's `setup`. The last must be of the kind `work`."""

    def host_steps(self) -> Sequence[Step]:
        """What follows the test's `host_setup`, before any container exists."""
        return ()

    def check(self) -> None:
        """Raise `BadInput` if the spec does not go with the rest of the test."""

    def default_image(self) -> Image | None:
        """For a test that names none. None runs it on the host."""
        return None

    def metrics(self) -> dict[str, Metric]:
        """What it always reports. A test's own rules add to these, field by field."""
        return {}

    def timeouts(self) -> dict[str, float]:
        """Defaults for the test's `timeout` and `setup_timeout`, in seconds."""
        return {}

    def driver_config(self) -> dict[str, Any]:
        """More fields of the driver's `Config`."""
        return {}


WORKLOADS: Registry[Workload[Any]] = Registry("tpuflow.workloads", Workload)


def _workload_specs(written: Mapping[str, Any], info: ValidationInfo) -> dict[str, BaseModel]:
    """Of a stored test, only the workloads that can be loaded: its tasks run on without them."""
    specs = {}
    for key, value in written.items():
        if not (key in WORKLOADS or is_stored(info)):
            raise _refusal(key, "extra_forbidden")
        if value is None:
            continue
        if is_stored(info):
            with suppress(BadInput):
                model = _spec_type(key)
                specs[key] = model.model_validate(value, extra="ignore", context=info.context)
        else:
            specs |= _parser(key).validate_python({key: value})
    return specs


def _spec_type(key: str) -> type[BaseModel]:
    if not (model := WORKLOADS.load(key).spec_type):
        raise BadInput(f"needs the plugin {key!r}, which does not define `spec_type`.")
    return model


@cache
def _parser(key: str) -> TypeAdapter[dict[str, BaseModel]]:
    """Validates `{key: value}`, so that the place of every error starts with the key."""
    parse = BeforeValidator(lambda value: _spec_type(key).model_validate(value))
    return TypeAdapter(dict[str, Annotated[Any, parse]])


def _readable(report: Report, info: ValidationInfo) -> Report:
    if is_stored(info):
        return report
    if report.format not in READERS:
        expected = _one_of(map(repr, READERS))
        raise _refusal("format", "literal_error", report.format, expected=expected)
    try:
        READERS.load(report.format)
    except BadInput as error:
        raise _refusal("format", "value_error", error=error) from error
    return report


def _refusal(field: str, kind: str, given: object = None, **context: Any) -> ValidationError:
    """An error that pydantic adds to those of the model, under this field's name."""
    details = InitErrorDetails(type=kind, loc=(field,), input=given, ctx=context)
    return ValidationError.from_exception_data("TestSpec", [details])


def _one_of(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"


class TestSpec(LeaseSpec):
    """One test: a TPU, what to run on it, and what to expect."""

    __test__: ClassVar[bool] = False  # Not one for pytest to collect.
    noun: ClassVar[str] = "test"

    # Workloads' keys are not declared, so that only those in use are imported.
    model_config = ConfigDict(extra="allow")

    name: str = Field(pattern=TEST_NAME)
    """A name that is unique within the suite, of letters, digits, `_`, `.` and `-`."""
    needs: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Tests that must pass first. Naming a test with a `matrix` means all its combinations."""
    setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Bash to run on every new TPU, before the job. A list is run as one script."""
    run: Annotated[tuple[Text, ...], OneOrMany] = ()
    """The job, in bash with `errexit` and `pipefail`."""
    image: Image | None = None
    """Run `setup` and the job in this container image."""
    source: Source | None = None
    """A git repository to check out as `./src`. The job sees its commit as `TPUFLOW_COMMIT`."""
    docker_args: Arguments = ()
    """Extra arguments for `docker run`."""
    host_setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Bash to run before `setup` and outside any container, for example to mount a disk."""
    files: Annotated[tuple[Path, ...], OneOrMany] = ()
    """Files and folders to copy into each worker's working folder."""
    env: dict[VariableName, Text] = {}
    """Environment variables. Their values are passed exactly as written."""
    secrets: dict[VariableName, Secret] = {}
    """Environment variables that are looked up when a step starts, and masked in its logs and
    outputs."""
    workers: Annotated[tuple[NonNegativeInt, ...], OneOrMany, Field(min_length=1)] | None = None
    """Run on these workers only. Default: all."""
    until: Literal["all", "worker-0"] = "all"
    """When the job ends. With `worker-0`, it ends when worker 0 exits, and the other workers are
    stopped."""
    stall: Stall | None = None
    """Stop a job that shows no progress."""
    diagnostics: bool = False
    """Collect Python stack traces on a crash, periodically, and before a timeout or stall. With
    `vllm`, or in a container on a VM, only a crash gives a trace, which goes to the log."""
    metrics: dict[str, Metric] = {}
    """Metrics that the job must report, by name."""
    reports: Annotated[tuple[Annotated[Report, AfterValidator(_readable)], ...], OneOrMany] = ()
    """Result files of other tools to read, in addition to `metrics.jsonl`."""
    owner: OwnerName | None = None
    """The team or person responsible for this test. Default: the suite's owner."""
    quarantined: bool = False
    """Run and show the test, but do not let it fail the run."""
    confirm: bool | Annotated[int, Field(ge=FEWEST_PAIRS, le=MOST_PAIRS)] = False
    """Check a suspect result before the TPU is released, by running the last good build and
    tonight's build alternately. Give the maximum number of pairs to run, or `true` for 6."""
    bisect: bool | Annotated[int, Field(ge=FEWEST_BISECT_RUNS, le=MOST_RUNS)] = False
    """After a confirmed regression, search for the build that caused it. Give the maximum number of
    runs, or `true` for 60."""

    @model_validator(mode="wrap")
    @classmethod
    def _with_workload(
        cls, fields: Any, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if not isinstance(fields, Mapping):
            return build(fields)
        specs = _workload_specs({k: v for k, v in fields.items() if k not in _DECLARED}, info)
        test = build({k: v for k, v in fields.items() if k in _DECLARED})
        # Set afterwards, as reading a stored model drops all that is not declared.
        object.__setattr__(test, "__pydantic_extra__", specs)
        test.model_fields_set.update(specs)
        return test

    @field_validator("env", "secrets")
    @classmethod
    def _not_ours(cls, variables: dict[str, object]) -> dict[str, object]:
        if taken := sorted(JOB_VARIABLES.intersection(variables)):
            raise BadInput(f"{taken[0]} is set by tpuflow.")
        return variables

    @model_validator(mode="after")
    def _one_value_each(self) -> Self:
        if twice := sorted(self.env.keys() & self.secrets.keys()):
            raise BadInput(f"has {twice[0]} in both `env` and `secrets`.")
        return self

    @model_validator(mode="after")
    def _has_work(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        chosen = [*(["run"] if self.run else []), *(self.model_extra or ())]
        if len(chosen) > 1:
            raise BadInput(f"has both `{chosen[0]}` and `{chosen[1]}`. Keep one.")
        if not (self.model_extra or "".join(self.run).strip()):
            keys = _one_of(f"`{key}`" for key in WORKLOADS if is_workload(key))
            raise BadInput(f"needs {keys}: a test that runs nothing cannot pass.")
        return self

    @model_validator(mode="after")
    def _fits_its_workload(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        workload = self.workload
        rival = workload.instead_of_image
        if self.image and rival and getattr(workload.spec, rival):
            raise BadInput(f"has both `image` and `{self.workload_key}.{rival}`. Keep one.")
        if self.image and not (self.image.name or workload.default_image()):
            raise BadInput("`image` needs a `name`: only vLLM tests have a default one.")
        if self.docker_args and not self.container:
            raise BadInput("has `docker_args`, but no `image` to run.")
        workload.check()
        return self

    @model_validator(mode="after")
    def _fits_a_pod(self, info: ValidationInfo) -> Self:
        if is_stored(info) or not any(tpu.cluster for tpu in self.tpu):
            return self
        if not self.container:
            raise BadInput("has a `cluster`, whose pods need an `image` to run.")
        for name, instead in (("host_setup", "setup"), ("docker_args", "tpu.pod")):
            if getattr(self, name):
                raise BadInput(f"`{name}` is for TPU VMs, and not for pods. Use `{instead}`.")
        return self

    @model_validator(mode="after")
    def _workers_exist(self) -> Self:
        for tpu in self.tpu:
            count = (tpu.workers or 0) * tpu.slices
            if count and self.workers and max(self.workers) >= count:
                raise BadInput(
                    f"`workers` names worker {max(self.workers)}, "
                    f"but {tpu.accelerator} has workers 0 to {count - 1}."
                )
        return self

    @property
    def workload_key(self) -> str:
        return next(iter(self.model_extra or ()), "run")

    @property
    def workload(self) -> Workload[Any]:
        return WORKLOADS.load(self.workload_key)(self, getattr(self, self.workload_key))

    @property
    def container(self) -> Image | None:
        """The image to resolve before the test runs, if it runs in one."""
        if self.image and self.image.name:
            return self.image
        default = self.workload.default_image()
        if not (default and self.image):
            return default
        given = {name: value for name, value in self.image if value is not None}
        other_build = {"tag": None, "digest": None} if given.keys() & {"tag", "digest"} else {}
        return default.model_copy(update=other_build | given)

    if not TYPE_CHECKING:  # Type checkers would take any name for a field.

        def __getattr__(self, name):
            """The key of a workload that the test does not use reads as None."""
            if name.startswith("_") or not is_workload(name):
                return super().__getattr__(name)
            return self.model_extra.get(name)


_DECLARED = frozenset(TestSpec.model_fields)


def is_workload(key: object) -> bool:
    """Whether this key of a written test chooses its workload."""
    return key == "run" or (key not in _DECLARED and key != "matrix" and key in WORKLOADS)
