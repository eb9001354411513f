"""How a startup script and what it left running are judged, on the oldest Python of a worker."""

import os
import signal
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.programs import require_python
from tpuflow.remote import reaper

#: Ends only once the script has, whose id a subshell keeps in `$$`.
AFTERWARDS = "(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; {}) &"
HELPER = "cp /bin/sleep gcsfuse; ./gcsfuse 600 & until grep -q gcsfuse /proc/$!/comm; do :; done\n"
FOLLOWER = "tail -f /dev/null & until grep -q tail /proc/$!/comm; do :; done\n"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (AFTERWARDS.format("touch ended"), 0),
        (AFTERWARDS.format("touch ended; exit 7"), 7),
        (AFTERWARDS.format("touch ended; kill $BASHPID"), 0),
        (AFTERWARDS.format("touch ended; ulimit -c 0; kill -ABRT $BASHPID"), 134),
        (AFTERWARDS.format("touch ended; exit 255"), 255),
        (HELPER + AFTERWARDS.format("touch ended; exit 7"), 7),
        (FOLLOWER + AFTERWARDS.format("touch ended; exit 7"), 7),
        ("sleep 600 & touch ended; exit 3", 3),
        ("! grep -qi python /proc/$PPID/comm /proc/$PPID/cmdline && touch ended", 0),
    ],
    ids=[
        "finishes",
        "crashes",
        "is stopped",
        "aborts at once",
        "exits with a high status at once",
        "has a helper",
        "has its log followed",
        "script fails",
        "is not Python",
    ],
)
def test_the_job_ends_with_the_last_process_that_matters(tmp_path, script, status):
    (tmp_path / "script").write_text(script)
    (tmp_path / "script").chmod(0o700)
    command = [require_python("3.8"), "-I", "-S", reaper.__file__, "./script"]
    process = subprocess.Popen(command, cwd=tmp_path, start_new_session=True)
    try:
        assert process.wait(60) == status
        assert (tmp_path / "ended").exists()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(("seconds", "status"), [(0, 0), (3, 137)])
def test_sigkill_is_a_crash_unless_it_comes_as_the_script_ends(monkeypatch, seconds, status):
    now, ended = [0], [(2, 137)]

    def reap(options):
        now[0] = seconds
        return ended.pop()

    monkeypatch.setattr(reaper, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(reaper, "leftovers", lambda: ended)
    monkeypatch.setattr(reaper, "reap", reap)
    monkeypatch.setattr(signal, "pthread_sigmask", lambda *_: None)
    assert reaper.await_leftovers() == status
