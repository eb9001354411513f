"""The pages' addresses. All are relative and on one level, so any prefix works."""

from urllib.parse import quote, urlencode

from tpuflow.core.result import Result


class Urls:
    live = True

    def overview(self, **choices: object) -> str:
        return f"./{_query(choices)}"

    def test(self, dag: str, test: str, **choices: object) -> str:
        return f"test{_query({'dag': dag, 'test': test, **choices})}"

    def run(self, run_id: str) -> str:
        return f"run?id={quote(run_id, safe='')}"

    def log(self, result: Result) -> str | None:
        """The stored link has the host that a worker believed in, which is often not the user's."""
        _, found, path = (result.link or "").partition(f"/dags/{result.dag}/runs/")
        return f"..{found}{path}" if found else None


def _query(choices: dict[str, object]) -> str:
    given = urlencode({name: value for name, value in choices.items() if value})
    return f"?{given}" if given else ""
