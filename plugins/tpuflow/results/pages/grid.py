"""The grid's cells. There are thousands, so they are not left to a template."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import lru_cache
from html import escape

from markupsafe import Markup

from tpuflow.core.outcomes import Outcome
from tpuflow.results.pages.outcomes import LOOKS
from tpuflow.store.views import Cell


def grid_row(
    cells: Mapping[date, Cell], nights: Sequence[date], link: Callable[[str], str | None]
) -> Markup:
    row = (
        f'<td><a href="{escape(link(cell.run_id) or "")}" {_rest(night, *cell[1:])}</a></td>'
        if (cell := cells.get(night))
        else "<td></td>"
        for night in nights
    )
    return Markup("".join(row))


def last_counted(rows: Iterable[Mapping[date, Cell]]) -> date:
    """The last night with a run that counts, or failing that with any."""
    return max((cell.counts, night) for cells in rows for night, cell in cells.items())[1]


@lru_cache(maxsize=2048)
def _rest(
    night: date, outcome: Outcome, leaked: bool, stale: bool, quarantined: bool, counts: bool
) -> str:
    """The link's other attributes, and its glyph."""
    flags = {
        "leaked": leaked,
        "stale": stale,
        "quarantined": quarantined,
        "not counted": not counts,
    }
    label = ", ".join([LOOKS[outcome].label, *(flag for flag, raised in flags.items() if raised)])
    classes = f"glyph {outcome}"
    if leaked:
        classes += " leak"
    if stale or quarantined or not counts:
        classes += " aside"
    return f'class="{classes}" title="{night}: {label}" aria-label="{label}">{LOOKS[outcome].glyph}'
