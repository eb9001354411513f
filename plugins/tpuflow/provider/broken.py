"""The DAG that stands in for a suite file that cannot be read."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Context
from airflow.sdk.exceptions import AirflowFailException

from tpuflow.core.names import slug
from tpuflow.provider.base import TpuBaseOperator
from tpuflow.provider.digest import Notifier, send_digest, with_mail
from tpuflow.results.digest import digest
from tpuflow.text import decode


class BrokenSuiteOperator(TpuBaseOperator):
    """Tells those who would have had the digest why the suite could not be read, and fails."""

    def __init__(self, *, problem: str, notifiers: Sequence[Notifier] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.problem = problem
        self.notifiers = notifiers

    def execute(self, context: Context) -> None:
        self.say(self.problem)
        message = digest(self.dag_id, [], [f"The suite cannot be read. {self.problem}"])
        send_digest(message, self.notifiers, context)
        raise AirflowFailException(self.problem)


def broken_dag(
    path: Path, problem: str, taken: Container[str], notifiers: Sequence[Notifier]
) -> DAG:
    """It runs daily: a nightly that silently stopped would look like one with nothing to say."""
    text = _beginning(path)
    with DAG(
        _free_name(path, text, taken),
        description=f"BROKEN: {problem}"[:1000],
        schedule="@daily",
        catchup=False,
        tags={"tpuflow", "broken"},
    ) as dag:
        notifiers = with_mail(notifiers, _addresses(text))
        BrokenSuiteOperator(task_id="suite_is_broken", problem=problem, notifiers=notifiers)
    return dag


def _beginning(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(65536), errors="replace")
    except OSError:
        return ""


def _free_name(path: Path, text: str, taken: Container[str]) -> str:
    """Keep the suite's id if it can be made out, so that the DAG people watch turns red."""
    named = re.search(r"^name: *[\"']?([\w.-]{1,200})", text, re.M | re.A)
    name = named[1] if named else slug(path.stem) or "suite"
    while name in taken:
        name += "-broken"
    return name


def _addresses(text: str) -> list[str]:
    """Make out `notify` without a YAML parser, which may be what refused the file."""
    field = re.search(r"^notify:(.*(\n[ -].*)*)", re.sub(r"#.*", "", text), re.M)
    return re.findall(r"\w[\w.+'=%&-]{0,63}@[\w.-]{1,255}", field[1]) if field else []
