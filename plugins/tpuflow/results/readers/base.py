"""What a reader is. Its entry point's name is a report's `format`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from tpuflow.core.metrics import Measurement
from tpuflow.core.steps import Report
from tpuflow.registry import Registry
from tpuflow.results.files import json_objects


class Reader(ABC):
    """Turns one tool's result files into metrics."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def documents(self, text: str) -> Iterable[Any]:
        """Split a file into the runs that it describes. By default, each is a JSON object."""
        return (document for _line, document in json_objects(text))

    @abstractmethod
    def measure(self, document: Any) -> Iterable[Measurement]:
        """Return a document's numbers, or raise `BadInput` if they cannot be trusted."""

    def conditions(self, document: Any) -> dict[str, str]:
        """What was measured, as far as it is the same every night for an unchanged test."""
        return {}

    def hints(self, document: Any, file: str) -> dict[str, str]:
        """What tells the reports of one run apart, but may differ from night to night."""
        return {}


READERS: Registry[Reader] = Registry("tpuflow.readers", Reader)
