"""`tpuflow results digest`: what the digest would say now. It sends nothing."""

import time
from typing import Annotated, Literal

import typer

from tpuflow.cli.results.options import Dag, known_dags, results_store
from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput, nearest


def digest(
    dag: Dag = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's tests.")] = None,
    output: Annotated[
        Literal["text", "markdown"],
        typer.Option("--format", help="How to print it. `markdown` is GitHub Markdown."),
    ] = "text",
) -> None:
    """Print each DAG's open problems and last night, as its digest does. Sends nothing."""
    from tpuflow.results.digest import digest_of
    from tpuflow.results.digest.loading import stored_facts
    from tpuflow.results.problems.finding import known_owners

    store, now = results_store(), time.time()
    dags = known_dags(store, dag) or sorted({name for name, _ in store.views.tests()})
    if owner is not None and owner not in (known := known_owners(store, dags)):
        raise BadInput(f"No test has the owner {owner!r}.{nearest(owner, known)}")
    facts = [stored_facts(store, name, now) for name in dags]
    chosen = [each.of_owner(owner) for each in facts] if owner else facts
    messages = [digest_of(each) for each in chosen if not each.is_empty]
    texts = [each.markdown.rstrip() if output == "markdown" else each.text for each in messages]
    echo("\n\n\n".join(texts) or "There are no open problems, and no results that count.")
