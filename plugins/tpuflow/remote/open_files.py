"""Each worker takes a connection, and the usual limit of 256 or 1,024 open files is soon met."""

import resource
from contextlib import suppress

#: The most that macOS grants.
WANTED = 10_240


def raise_open_file_limit() -> int:
    """Raise this process's limit as far as it may, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return WANTED
    wanted = WANTED if hard == resource.RLIM_INFINITY else min(hard, WANTED)
    if soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
