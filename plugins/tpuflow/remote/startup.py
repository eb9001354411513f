"""Wraps a startup script, whose failure would otherwise show nowhere in the API."""

import shlex
from collections.abc import Mapping
from importlib import resources

from tpuflow.core.startup import enclose_startup_script
from tpuflow.remote.agent import apt
from tpuflow.remote.agent.startup import FOLDER

REAPER = resources.files(__package__).joinpath("reaper.py").read_text("utf-8")
RUNNER = f"""\
reaper={shlex.quote(REAPER)}
folder=${{TMPDIR:-/tmp}}/{FOLDER}
mark() {{
    printf '{{"boot_id": "%s"%s}}' "$(</proc/sys/kernel/random/boot_id)" "$1" >"$folder/draft"
    mv "$folder/draft" "$folder/marker"
}}
rm -rf "$folder"
# Linux ignores this limit, yet hands it down: it labels all of the script's processes.
label=$((2 ** 40 + RANDOM * 2 ** 15 + RANDOM))
(umask 022 && mkdir "$folder" "$folder/log" && echo $((label * 1024)) >"$folder/label")
(umask 022 && : >"$folder/log/0" && mark '')
(umask 077 && printf %s "$script" >"$folder/script" && chmod u+x "$folder/script")
(umask 022 && printf %s "$reaper" >"$folder/reaper.py")
run() {{
    ulimit -S -m "$label"
    if python3 -I -S -c 'import ctypes' 2>/dev/null; then
        python3 -I -S "$folder/reaper.py" "$folder/script" 3
        last=$?
        (umask 022 && echo "$last" >"$folder/last")
    else
        "$folder/script" 3>&-
        echo $? >&3
    fi
}}
# This returns with the script. The reaper stays for what the script leaves running.
read -r code < <(exec 3>&1 </dev/null >>"$folder/log/0" 2>&1; run)
code=${{code:-137}}
(umask 022 && mark ", \\"exit_code\\": $code, \\"log_size\\": $(wc -c <"$folder/log/0")")
tail -c 65536 "$folder/log/0"
exit "$code"
"""


def wrap_startup_script(
    script: str, env: Mapping[str, str] | None = None, *, configure_apt: bool = False
) -> str:
    """:param configure_apt: The VM is real and ours, so its system settings may be changed."""
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in (env or {}).items())
    preparation = apt.script() if configure_apt else ""
    return enclose_startup_script(script) + "".join(exports) + preparation + RUNNER
