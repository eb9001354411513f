import re

from hypothesis import given
from hypothesis import strategies as st

from tests.remote.helpers import complete, follow, step, until
from tpuflow.remote.agent.disk import Record
from tpuflow.remote.agent.forwarding import GOING_QUIET, Allowance, forward, harmless_lines
from tpuflow.remote.agent.logs import Log, LogWriter
from tpuflow.remote.agent.masking import Masker, spellings

LEFT_OUT = re.compile(r"\[tpuflow: ([\d,]+) bytes left out")


def left_out(text):
    return sum(int(number.replace(",", "")) for number in LEFT_OUT.findall(text))


async def test_a_new_watcher_does_not_replay_the_log(site):
    worker_group = site.worker_group()
    what = step("printf 'one\\nhalf'; until [ -e ~/go ]; do sleep 0.02; done; printf ' done\\nend'")
    await worker_group.launch("run", what, {}, {})
    assert (await follow(worker_group, "run", what, lambda lines: lines))[1] == ["[w0] one"]
    again = await worker_group.look("run", what, {})
    assert again.lines == ["[w0] one"], "nothing has said yet that it arrived"
    await worker_group.look("run", what, again.offsets)
    (site.first.home / "go").touch()
    assert (await follow(site.worker_group(), "run", what))[1] == ["[w0] half done", "[w0] end"]


async def test_a_flood_costs_the_watcher_little_and_the_log_keeps_head_and_tail(site, tmp_path):
    worker_group = site.worker_group(limits={"log_segment": 100_000, "forwarded": 32_000})
    what = step("echo first; head -c 100000000 /dev/zero | tr '\\0' x; echo; echo last")
    (run,), lines = await complete(worker_group, what)
    assert (run.succeeded, lines[0], lines[-1]) == (True, "[w0] first", "[w0] last")
    assert sum(map(len, lines)) < 70_000
    await worker_group.collect("run", what, tmp_path)
    log = (tmp_path / "worker-0/log.txt").read_text()
    assert (log[:7], log[-7:]) == ("first\nx", "x\nlast\n")
    assert len(log) < 500_100
    assert log.count("x") + left_out(log) == 100_000_000


async def test_secrets_stay_out_of_logs_outputs_and_command_lines(site, tmp_path):
    worker_group = site.worker_group()
    secrets = {"TOKEN": "hunter2-token", "KEY": "{\n  private-line-one\n  private-line-two\n}"}
    script = """
        printf %s "${TOKEN:0:5}"; sleep 0.1; echo "${TOKEN:5}"
        echo "$KEY"; echo "$KEY" | grep two; echo '}'; printf 'earlier-%s\\n' secret
        echo "a $TOKEN" >"$TPUFLOW_OUTPUT/of-$TOKEN"
        cat /proc/[0-9]*/cmdline >~/commands 2>/dev/null || true
        exit 3"""
    (run,), lines = await complete(
        worker_group, step(script), secrets=secrets, mask=["earlier-secret"]
    )
    assert run.tail.split("\n") == ["***", "***", "  ***", "}", "***"]
    assert lines == [f"[w0] {line}" for line in run.tail.split("\n")]
    await site.worker_group().collect("run", step(script), tmp_path / "got")
    assert (tmp_path / "got/worker-0/output/of-***").read_text() == "a ***\n"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    leaks = [path.name for path in files if re.search(b"hunter2-t|private-line", path.read_bytes())]
    assert leaks == ["of-hunter2-token"], "only the file that the job itself wrote, on the worker"


async def test_what_a_setups_leftover_writes_later_is_not_collected_unmasked(site, tmp_path):
    worker_group = site.worker_group()
    later = "until [ -e ~/go ]; do sleep 0.02; done; echo $S | tee -a a; touch ~/done"
    what = step(f"cd $TPUFLOW_OUTPUT; echo early >a; ({later}) &", "setup")
    await complete(worker_group, what, secrets={"S": "hunter2"})
    (site.first.home / "go").touch()
    await until((site.first.home / "done").exists)
    await worker_group.reset()
    await worker_group.collect("run", what, tmp_path)
    assert (tmp_path / "worker-0/output/a").read_text() == "early\n"
    assert (tmp_path / "worker-0/log.txt").read_text() == "***\n"


async def test_only_regular_files_within_the_limit_are_collected(site, tmp_path):
    worker_group = site.worker_group(limits={"output": 2_000_000})
    script = """cd $TPUFLOW_OUTPUT; mkdir -p a/b; seq 200000 >a/b/numbers; : >empty
        echo 1 >$'\\xff\\n'
        head -c 3000000 /dev/zero >huge; mkfifo pipe; ln -s ~ folder; ln -s a/b/numbers link"""
    await complete(worker_group, step(script))
    for _ in range(2):
        assert await worker_group.collect("run", step(script), tmp_path / "got") == ()
    output = tmp_path / "got/worker-0/output"
    assert sorted(path.name for path in output.iterdir()) == ["a", "empty", "\udcff\n"]
    assert (output / "a/b/numbers").read_text().split() == [str(n + 1) for n in range(200000)]
    assert "such as 'huge'" in (output.parent / "log.txt").read_text()
    assert [path.name for path in (tmp_path / "got").iterdir()] == ["worker-0"]


@given(st.lists(st.text("ab", min_size=4, max_size=7), max_size=3), st.lists(st.text("aabbc")))
def test_masking_does_not_depend_on_where_chunks_end(secrets, chunks):
    masker = Masker(spellings(secrets))
    streamed = b"".join(masker.feed(chunk.encode()) for chunk in chunks) + masker.flush()
    assert streamed == masker.whole("".join(chunks).encode())
    assert not any(secret.encode() in streamed for secret in secrets)


def test_secrets_are_masked_as_json_and_urls_spell_them():
    masker = Masker(spellings(['p"a/ss\n']))
    assert masker.whole(b'p"a/ss p\\"a/ss p%22a%2Fss') == b"*** *** ***"


def test_control_characters_are_made_harmless():
    printed = b"\x1b[31mred\x1b[0m\r\n10%\r100%\n\x1b]0;title\x07a\x00\tb\xff\xe2\x80\xa8\x1bc\n"
    assert harmless_lines(printed) == ["red", "100%", "a\ufffd\tb\ufffd\ufffd\ufffdc"]


@given(bursts=st.lists(st.lists(st.integers(0, 150), max_size=12), max_size=12))
def test_every_byte_is_forwarded_once_or_said_to_be_left_out(tmp_path_factory, bursts):
    folder = tmp_path_factory.mktemp("forward")
    log, cursor = Log(folder / "log"), Record(folder / "cursor")
    log.folder.mkdir()
    writer, allowance = LogWriter(log, 10**6), Allowance(look=100, total=300)
    offset, shown, everything = 0, 0, []
    for burst in [*bursts, None]:
        writer.write(b"".join(b"#" * length + b"\n" for length in burst or ()))
        start = offset
        lines, offset = forward(
            log, cursor, offset, allowance, None if burst is not None else writer.size
        )
        text = "".join(line for line in lines if not line.startswith("["))
        assert len(text) <= allowance.look
        assert len(text) <= offset - start - left_out("".join(lines)) <= len(text) + len(lines)
        shown += len(text)
        everything += lines
    assert offset == writer.size
    assert shown <= allowance.total + 2 * allowance.look
    assert everything.count(GOING_QUIET) <= 1
