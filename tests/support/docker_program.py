"""A stand-in for the `docker` program. It records each call, and runs containers as processes.

As with Docker, a command sees only the variables that it was given, and gets no signal that is
sent to the client. Images and containers are kept in the home folder, so they go with the worker.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

HERE = Path(__file__).parent
STATE = Path.home() / ".docker-stand-in"


def parse():
    parser = argparse.ArgumentParser("docker")
    parser.add_argument("--config")
    commands = parser.add_subparsers(dest="verb", required=True)

    def command(name, *, flags=(), options=(), target=True):
        sub = commands.add_parser(name)
        for flag in flags:
            sub.add_argument(flag, action="store_true")
        for option in options:
            sub.add_argument(option, action="append", default=[])
        if target:
            sub.add_argument("target")
            sub.add_argument("rest", nargs=argparse.REMAINDER)

    run = ["--name", "--workdir", "--network", "--shm-size", "--volume", "--env", "--entrypoint"]
    command("run", flags=["--detach", "--init", "--privileged"], options=[*run, "--ulimit"])
    command("exec", options=["--env", "--user", "--workdir"])
    command("login", flags=["--password-stdin"], options=["--username"])
    command("rm", flags=["--force"])
    command("version", target=False)
    for name in ("pull", "start", "stop", "image", "container"):
        command(name)
    return parser.parse_args()


def image_file(name):
    return STATE / "images" / quote(name, safe="")


def container(name):
    if not (STATE / "containers" / name).is_dir():
        sys.exit(f"Error response from daemon: No such container: {name}")
    return STATE / "containers" / name


def variables(given):
    """`NAME` alone takes the client's value."""
    pairs = (item.partition("=") for item in given)
    return {name: value if equals else os.environ[name] for name, equals, value in pairs}


def do_version(_):
    if (HERE / "needs-sudo").exists() and "SUDO_USER" not in os.environ:
        sys.exit("permission denied while trying to connect to the Docker daemon socket")


def do_login(call):
    Path(call.config, "config.json").write_text(json.dumps({"password": sys.stdin.read()}))


def do_pull(call):
    if (errors := HERE / "pull-errors").exists() and (lines := errors.read_text().splitlines()):
        errors.write_text("\n".join(lines[1:]))
        sys.exit(lines[0])
    if call.config:
        (HERE / "pull-config").write_text(Path(call.config, "config.json").read_text())
    image_file(call.target).touch()


def do_image(call):
    if not (file := image_file(call.rest[0])).exists():
        sys.exit(f"Error: No such image: {call.rest[0]}")
    if call.target == "rm":
        file.unlink()


def do_container(call):
    container(call.rest[0])


def do_run(call):
    if not image_file(call.target).exists():
        sys.exit(f"Unable to find image {call.target}")
    (folder := STATE / "containers" / call.name[0]).mkdir()
    (folder / "spec").write_text(json.dumps(vars(call)))
    (folder / "running").touch()


def do_start(call):
    (container(call.target) / "running").touch()


def do_exec(call):
    folder = container(call.target)
    if not (folder / "running").exists():
        sys.exit(f"Error response from daemon: container {call.target} is not running")
    spec = json.loads((folder / "spec").read_text())
    env = {
        "PATH": f"{HERE / 'image/bin'}:{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": str(HERE / "image/lib"),
        "JAX_PLATFORMS": "cpu",
        "IN_CONTAINER": call.target,
        **variables(spec["env"] + call.env),
    }
    mounted = [volume.split(":")[1] for volume in spec["volume"]]
    workdir = (call.workdir or spec["workdir"])[0]
    for path in (workdir, env.get("TPUFLOW_OUTPUT"), env.get("HF_HUB_CACHE")):
        if path and not any(Path(path).is_relative_to(mount) for mount in mounted):
            sys.exit(f"{path} is not mounted")
    if daemon := os.fork():  # The client only waits, and can be killed.
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(daemon, 0)[1]))
    process = subprocess.Popen(call.rest, env=env, cwd=workdir, start_new_session=True)
    (note := folder / f"pid-{process.pid}").touch()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    status = process.wait()
    with contextlib.suppress(OSError):
        if not group_lives(process.pid):
            note.unlink()
    sys.exit(128 - status if status < 0 else status)


def group_lives(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def do_stop(call):
    folder = container(call.target)
    (folder / "running").unlink(missing_ok=True)
    for note in folder.glob("pid-*"):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(note.name.removeprefix("pid-")), signal.SIGKILL)
        note.unlink(missing_ok=True)


def do_rm(call):
    do_stop(call)
    (container(call.target) / "spec").unlink()
    container(call.target).rmdir()


if __name__ == "__main__":
    with (HERE / "docker-calls").open("a") as calls:
        calls.write(json.dumps(sys.argv[1:]) + "\n")
    for kind in ("images", "containers"):
        (STATE / kind).mkdir(parents=True, exist_ok=True)
    parsed = parse()
    globals()[f"do_{parsed.verb}"](parsed)
