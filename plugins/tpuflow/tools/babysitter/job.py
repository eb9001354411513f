"""A watch's job as steps, and the secrets that they and the TPU's metadata refer to."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpuflow.core.errors import BadInput, StepRefused
from tpuflow.core.secrets import Secret
from tpuflow.core.steps import Stall, Step, Upload
from tpuflow.core.tpu import Tpu
from tpuflow.suites.assignments import looks_secret
from tpuflow.tools.babysitter.options import WatchOptions
from tpuflow.tools.babysitter.watchdog import METADATA_KEYS, Watchdog, load_watchdog
from tpuflow.workloads import startup
from tpuflow.workloads.script import STACK_INTERVAL

Reveal = Callable[[Secret], str]


def read_watchdog(options: WatchOptions, resolve_secret: Reveal) -> Watchdog | None:
    """The options' variables and secrets count as part of the file's environment."""
    if options.watchdog is None:
        return None
    try:
        secrets = {name: resolve_secret(secret) for name, secret in options.secrets.items()}
    except StepRefused as error:
        raise BadInput(f"A secret is missing: {error}") from None
    script = Path(options.startup_script) if options.startup_script else None
    return load_watchdog(Path(options.watchdog), {**os.environ, **options.env, **secrets}, script)


class Secrets:
    """Reveals what a watchdog file or adopted metadata holds, as if it were in the environment."""

    def __init__(self, options: WatchOptions, tpu: Tpu, otherwise: Reveal) -> None:
        self._options, self._otherwise = options, otherwise
        self._values = _tokens_in(tpu)

    def refresh(self) -> None:
        """A token may have been renewed. If the file has gone, the last values still serve."""
        with suppress(BadInput):
            if watchdog := read_watchdog(self._options, self._otherwise):
                self._values = watchdog.secrets

    def __call__(self, secret: Secret) -> str:
        if secret in self._options.secrets.values() and not self._options.watchdog:
            return self._otherwise(secret)
        self.refresh()
        return self._values.get(secret.env or "") or self._otherwise(secret)


def _tokens_in(tpu: Tpu) -> dict[str, str]:
    named = {key.replace("-", "_").lstrip("0123456789"): text for key, text in tpu.metadata.items()}
    return {name: text for name, text in named.items() if text and looks_secret(name)}


def secret_metadata(options: WatchOptions, watchdog: Watchdog | None) -> dict[str, Secret]:
    if watchdog is None or watchdog.script is None:
        return {}
    if options.secrets_in_metadata:
        return {key: Secret(env=key) for key in watchdog.secrets if key in METADATA_KEYS}
    if watchdog.needed_secrets:
        raise BadInput(
            f"{watchdog.script} gets its settings from the TPU's metadata, which anyone who can "
            f"see the TPU can read, and these are secret: {', '.join(watchdog.needed_secrets)}. "
            "To put them there, pass --secrets-in-metadata (in Airflow, secrets_in_metadata)."
        )
    return {}


def startup_is_job(options: WatchOptions, watchdog: Watchdog | None) -> bool:
    return bool(watchdog and watchdog.script and not options.run)


def steps_of(options: WatchOptions, tpu: Tpu, watchdog: Watchdog | None) -> tuple[Step, ...]:
    tokens = watchdog.secrets if watchdog else _tokens_in(tpu)
    references = {name: Secret(env=name) for name in tokens}
    follower = {"script": startup.FOLLOW, "cleanup": startup.KILL, "secrets": references}
    own = _own_fields(options, tpu, references if watchdog else None)
    steps = []
    if options.setup:
        steps.append(Step(name="setup", kind="setup", script="\n".join(options.setup), **own))
    if startup_is_job(options, watchdog):
        if options.diagnostics:
            raise BadInput("diagnostics cannot reach a startup script, which the VM itself starts.")
        return (*steps, _work(options, **follower | {"script": startup.FOLLOW_JOB}))
    if script := options.run or ("TRAIN_CMD" in {*own["env"], *own["secrets"]} and _TRAIN):
        interval = STACK_INTERVAL if options.diagnostics else None
        steps.append(
            _work(options, script=script, needs_chips=True, stack_interval=interval, **own)
        )
    else:
        _refuse_what_needs_a_job(options)
    if steps and tpu.metadata.get("startup-script"):
        steps.insert(0, Step.model_validate({"name": "startup", "kind": "setup", **follower}))
    return tuple(steps)


#: The command may hold a token, so it travels as a variable and never as a script.
_TRAIN = 'eval "$TRAIN_CMD"'


def _own_fields(
    options: WatchOptions, tpu: Tpu, of_watchdog: Mapping[str, Secret] | None
) -> dict[str, Any]:
    written = {} if of_watchdog is None else tpu.metadata
    return {
        "env": {key: written[key] for key in METADATA_KEYS if written.get(key)} | options.env,
        "secrets": {**(of_watchdog or {}), **options.secrets},
        "uploads": tuple(Upload(source=path, target=Path(path).name) for path in options.files),
    }


def _work(options: WatchOptions, **fields: Any) -> Step:
    if options.heartbeat and not options.stall:
        raise BadInput("heartbeat needs stall, which says how long the file may go untouched.")
    stall = None
    if options.stall:
        timing = {"timeout": options.stall, "startup": options.stall_startup}
        stall = Stall(heartbeat=options.heartbeat, **timing)
    return Step(name="job", kind="work", grace=options.grace, stall=stall, **fields)


def _refuse_what_needs_a_job(options: WatchOptions) -> None:
    for name in ("release", "stall", "heartbeat", "diagnostics"):
        if getattr(options, name):
            raise BadInput(f"{name} needs a job: give one with --run, or in a watchdog file.")
