import re

from tests.remote.helpers import complete, follow, stacks, step, until
from tpuflow.core.stacks import group_stacks, render_stacks

NATIVE_HANG = """\
import ctypes, os, subprocess, sys, time
if not os.fork():
    time.sleep(600)
subprocess.run([sys.executable, "-c", "pass"])
print("hanging", getattr(sys, "customized", None))
while True: ctypes.PyDLL(None).pause()
"""


async def test_a_hang_in_native_code_is_dumped_periodically_on_demand_and_at_the_stop(site):
    worker_group, server = site.worker_group(), site.first
    texts = {"job.py": NATIVE_HANG, "lib/sitecustomize.py": "import sys; sys.customized = 'too'"}
    what = step("sleep 600 & python job.py", texts=texts, stack_interval=1)
    await worker_group.launch("run", what, {"PYTHONPATH": "lib"}, {})
    assert (await follow(worker_group, "run", what, lambda lines: lines))[1] == ["[w0] hanging too"]

    def shipped():
        files = (server.tmp / "debugging").glob("stack_trace_????_??_??_??_??_??.txt")
        return "".join(path.read_text() for path in files)

    await until(lambda: "line 6" in shipped() and "line 3" in shipped())
    assert shipped().startswith("INFO: Not a crash.")
    (group,) = group_stacks(await stacks(worker_group))
    assert group.stack == '  File "job.py", line 6 in <module>'
    dumps = shipped().count("INFO")
    await worker_group.stop("run", what)
    assert shipped().count("INFO") > dumps
    await worker_group.collect("run", what, server.folder / "got")
    latest, history = sorted((server.folder / "got/worker-0/stacks").iterdir())
    assert (latest.name, history.read_text()) == ("latest.txt", shipped())
    assert re.findall(r"line \d+", latest.read_text()) == ["line 6"]
    await worker_group.vacate()
    assert shipped() == ""


async def test_a_crash_leaves_its_stack(site, tmp_path):
    worker_group = site.worker_group()
    texts = {"job.py": "import os\nos.abort()"}
    what = step("ulimit -c 0; python job.py", texts=texts, stack_interval=600)
    (run,), _ = await complete(worker_group, what)
    await worker_group.collect("run", what, tmp_path)
    (group,) = group_stacks({0: (tmp_path / "worker-0/stacks/latest.txt").read_text()})
    assert run.exit_code == 134
    assert group.stack == '  Fatal Python error: Aborted\n  File "job.py", line 2 in <module>'


async def test_dumps_do_not_harm_a_busy_job(site):
    worker_group = site.worker_group()
    busy = """
import os, threading
def deep(n): return n and deep(n - 1)
def work():
    while not os.path.exists(os.path.expanduser("~/go")): deep(300)
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads: thread.start()
print("busy")
work()
os.execvp("sh", ["sh", "-c", "echo replaced; sleep 0.3"])
"""
    what = step("python job.py", texts={"job.py": busy}, stack_interval=600)
    await worker_group.launch("run", what, {}, {})
    await follow(worker_group, "run", what, lambda lines: lines)
    assert any([await stacks(worker_group) for _ in range(10)])
    (site.first.home / "go").touch()
    await follow(worker_group, "run", what, lambda lines: "[w0] replaced" in lines)
    assert await stacks(worker_group) == {}
    assert (await follow(worker_group, "run", what))[0][0].succeeded


def test_process_ids_and_helper_threads_do_not_split_a_group():
    main = '  File "a.py", line 1 in f\n'
    helper = 'Thread 0x1 (most recent call first):\n  File "b.py", line 2 in g\n\n'
    dumps = {
        0: f"Process 7:\n{helper}Current thread 0x2 (most recent call first):\n{main}",
        1: f"Process 8:\nStack (most recent call first):\n{main}",
        2: f"Process 9:\n{helper}Thread 0x3 [python] (most recent call first):\n{main}",
        5: "",
    }
    assert render_stacks(group_stacks(dumps)) == (
        f"Worker 5: no Python stack.\n\nWorkers 0-2, most recent call first:\n{main.rstrip()}"
    )
