"""Asks whether the doctor may create its TPU, in a way that cannot hold up a script."""

import asyncio
import os
from collections.abc import Callable

STDIN, STDERR = 0, 2
#: A script may run in a terminal that nobody watches, and `--create` alone is its consent.
SECONDS_TO_ANSWER = 60
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


def can_ask() -> bool:
    """Some CI systems give a job a terminal, and a background job that reads one is suspended."""
    if os.environ.get("CI") or not (os.isatty(STDIN) and os.isatty(STDERR)):
        return False
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


async def ask(say: Callable[[str], None], *, must_answer: bool) -> bool:
    question = "Create it? Answer y or n. (--yes skips this question.)"
    if must_answer:
        say(question)
        return await _read_answer(say, at_end_of_input=False)
    say(f"{question} With no answer, it goes ahead in {SECONDS_TO_ANSWER} seconds.")
    try:
        async with asyncio.timeout(SECONDS_TO_ANSWER):
            return await _read_answer(say, at_end_of_input=None)
    except TimeoutError:
        say("No answer came, so the doctor goes ahead.")
        return True


async def _read_answer(say: Callable[[str], None], at_end_of_input: bool | None) -> bool:
    """The end of input may be a person's Ctrl-D, or a script's terminal that has no keyboard."""
    while True:
        line = await _read_line()
        if (answer := ANSWERS.get(line.strip().lower()) if line else at_end_of_input) is not None:
            return answer
        if line:
            say("Please answer y or n.")
        else:
            await asyncio.sleep(0.5)


async def _read_line() -> str:
    """A thread that waits in `input` could be ended by neither a timeout nor Ctrl-C."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(STDIN, is_readable.set)
    try:
        await is_readable.wait()
        return os.read(STDIN, 1024).decode(errors="replace")
    except OSError:  # The terminal has been closed.
        return ""
    finally:
        loop.remove_reader(STDIN)
