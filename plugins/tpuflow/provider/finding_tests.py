"""The test that a form names."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tpuflow.core.errors import BadInput, nearest
from tpuflow.provider.saved_tests import SavedTest, load_saved
from tpuflow.provider.suite_files import read_folders
from tpuflow.suites.spec import Suite

if TYPE_CHECKING:
    from tpuflow.settings import Settings


def find_test(
    settings: "Settings", folders: Sequence[Path], dag: str, name: str, *, as_it_ran: bool
) -> SavedTest:
    """A suite file as it is now comes first, with the connections that its DAG last used."""
    saved = load_saved(settings, dag, name)
    if saved and as_it_ran:
        return saved
    sources = read_folders(folders)
    if source := next((each for each in sources if each.dag_id == dag), None):
        if not source.suite:
            raise BadInput(f"The suite cannot be read. {source.problem}")
        found = _in_suite(source.suite, name)
        return found.model_copy(update={"access": saved.access}) if saved else found
    if saved:
        return saved
    hint = nearest(dag, [each.dag_id for each in sources])
    raise BadInput(
        f"There is no suite file {dag!r}, and no DAG of that name has run a test {name!r} "
        f"with a `source` or an image.{hint}"
    )


def _in_suite(suite: Suite, name: str) -> SavedTest:
    tests = {test.name: test for test in suite.tests}
    if name not in tests:
        raise BadInput(f"{suite.name} has no test {name!r}.{nearest(name, tests)}")
    settings = suite.model_dump(include={"timezone", "max_tpus", "notify"})
    return SavedTest(dag=suite.name, name=name, spec=tests[name], **settings)
