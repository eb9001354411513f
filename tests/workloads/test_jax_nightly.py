"""The JAX nightly's setup, with stand-ins for a stock worker's Python and for uv."""

import ast
import subprocess
import sys
from pathlib import Path

DAG = ast.parse((Path(__file__).parents[2] / "dags/jax_nightly.py").read_text())
(SETUP,) = [node.value.value for node in DAG.body if isinstance(node, ast.Assign)]
STOCK_PYTHON = """#!/bin/sh
[ "$1" = -c ] && exit 1
mkdir -p tools/bin
printf '#!/bin/sh\\necho "uv $*"\\n' >tools/bin/uv
chmod +x tools/bin/uv
"""


def set_up(folder, programs):
    env = {"PATH": f"{programs}:/usr/bin:/bin", "JAX_PLATFORMS": "cpu", "PIP_NO_INDEX": "1"}
    return subprocess.check_output(["bash", "-ec", SETUP], cwd=folder, env=env, text=True)


def test_a_stock_worker_gets_jax_on_a_current_python(tmp_path):
    (tmp_path / "python3").write_text(STOCK_PYTHON)
    (tmp_path / "python3").chmod(0o755)
    assert set_up(tmp_path, tmp_path).splitlines() == [
        "uv venv --clear --python 3.13 env",
        "uv pip install --python env jax[tpu]",
    ]


def test_a_worker_that_has_a_current_python_with_jax_installs_nothing(tmp_path):
    set_up(tmp_path, Path(sys.executable).parent)
    assert list(tmp_path.iterdir()) == []
