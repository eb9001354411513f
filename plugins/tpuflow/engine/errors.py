"""Errors that nobody foresaw, such as running out of file descriptors, are tpuflow's own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tpuflow.core.errors import TpuflowError, TryAgain

log = logging.getLogger(__name__)


def describe(error: BaseException) -> str:
    if isinstance(error, TpuflowError | OSError):
        return str(error)
    return f"tpuflow ran into {type(error).__name__}: {error}"


@contextmanager
def as_try_again() -> Iterator[None]:
    """They say nothing about the job or the TPU. So the loop goes on, within its deadlines."""
    try:
        yield
    except (TpuflowError, AssertionError):
        raise
    except Exception as error:
        log.debug("An unforeseen error", exc_info=True)
        raise TryAgain(describe(error)) from error
