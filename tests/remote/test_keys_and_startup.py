import asyncio
import os

import asyncssh
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.remote.helpers import KEY, until, view
from tpuflow.core.observation import RunState
from tpuflow.core.startup import CLOSING, unwrap_startup_script
from tpuflow.remote import (
    LeaseKey,
    has_key,
    with_key,
    without_key,
    wrap_startup_script,
)
from tpuflow.remote.agent.disk import Record


def test_a_key_depends_on_secret_and_lease_alone():
    assert LeaseKey("s", "a").public == LeaseKey("s", "a").public
    assert len({LeaseKey(s, lease).public for s in "st" for lease in "ab"}) == 4
    private = asyncssh.import_private_key(KEY.private_pem())
    assert private.export_public_key().decode().strip() == KEY.public


@given(st.lists(st.sampled_from(["a:ssh-rsa AAAA a", "# é", "\n", "\r\n", " "])).map("".join))
def test_other_keys_are_kept_byte_for_byte(value):
    added = with_key(value, "me", KEY.public, None)
    assert (has_key(value, KEY.public), has_key(added, KEY.public)) == (False, True)
    assert with_key(added, "me", KEY.public, None) == added
    assert without_key(with_key(added, "me", KEY.public, 0), KEY.public) == value


def test_an_expiry_is_written_as_the_guest_agent_reads_it():
    terms = '{"userName":"me","expireOn":"2027-01-15T08:00:00+0000"}'
    assert with_key("", "me", KEY.public, 1_800_000_000) == f"me:{KEY.public} google-ssh {terms}"


@given(st.lists(st.sampled_from(["'", "\\", "'\\''", "\n", "$x", CLOSING])).map("".join))
def test_a_wrapped_script_comes_back_exactly(script):
    assert unwrap_startup_script(wrap_startup_script(script)) == script
    assert unwrap_startup_script(script) == script


async def boot(server, script):
    environment = {"TMPDIR": str(server.tmp), "PATH": os.defpath, "HOME": str(server.home)}
    return await asyncio.create_subprocess_exec(
        "bash", "-c", wrap_startup_script(script), env=environment, umask=0o077
    )


@pytest.mark.parametrize(
    ("script", "code", "tail"),
    [("#!/bin/cat\nit's $exact\n", 0, ""), ("echo 'no disk' >&2; exit 3", 3, "no disk")],
)
async def test_a_startup_scripts_end_is_reported(site, script, code, tail):
    worker_group = site.worker_group()
    assert (await view(worker_group)).startup.state is RunState.MISSING
    assert await (await boot(site.first, script)).wait() == code
    seen = await worker_group.look(None, None, {})
    assert (seen.views[0].startup.exit_code, seen.views[0].startup.tail) == (code, tail)
    assert seen.lines == [f"[w0] {line}" for line in (tail or script).splitlines()]
    assert (await worker_group.look(None, None, seen.offsets)).lines == []
    folder = site.first.tmp / "tpuflow-startup"
    modes = [(folder / name).stat().st_mode & 0o777 for name in (".", "marker", "log/0", "script")]
    assert modes == [0o755, 0o644, 0o644, 0o700]
    Record(folder / "marker").update(boot_id="an earlier boot")
    assert (await view(worker_group)).startup.state is RunState.MISSING


async def test_a_startup_script_shows_while_it_runs(site):
    worker_group = site.worker_group()
    script = await boot(site.first, "echo installing; until [ -e ~/go ]; do sleep 0.02; done")

    async def first_lines():
        return (await worker_group.look(None, None, {})).lines

    try:
        assert await until(first_lines) == ["[w0] installing"]
        assert (await view(worker_group)).startup.state is RunState.RUNNING
    finally:
        (site.first.home / "go").touch()
        await script.wait()
