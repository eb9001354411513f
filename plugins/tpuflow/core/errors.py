"""Errors that say whose fault it was. Callers decide on the type, never on the message."""

import difflib
from collections.abc import Iterable


class TpuflowError(Exception):
    """Something a user should read. The message names the cause; no traceback is needed."""


class BadInput(TpuflowError, ValueError):
    """A file, argument or setting is wrong, and trying again will not help."""


class TryAgain(TpuflowError):
    """An action did not go through, or may not have. The loop looks again and repeats it."""


class StepRefused(TpuflowError):
    """A step cannot run here: a file or secret is missing, the chips are taken, a disk is full."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Return a sentence suggesting the closest known spelling, or nothing if none is close."""
    ranked = difflib.get_close_matches(word, list(known), n=5, cutoff=0.5)
    match = next((name for name in ranked if _is_a_slip(word.lower(), name.lower())), None)
    return f" Did you mean {match!r}?" if match else ""


def _is_a_slip(typed: str, name: str) -> bool:
    """A typo, swapped letters, or part of the name. Other words that look alike are no hint."""
    shorter, longer = sorted((typed, name), key=len)
    return (
        difflib.SequenceMatcher(None, typed, name).ratio() >= 0.75
        or sorted(typed) == sorted(name)
        or (len(shorter) >= 3 and shorter in longer)
    )
