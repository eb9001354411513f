from tpuflow.core.errors import StepRefused
from tpuflow.workloads.spec import TestSpec

TOKEN = "s3cret-$(t0ken)%s"
LOGIN = f"x-access-token:{TOKEN}"
TPU = {"accelerator": "v6e-8", "zones": "us-east5-b"}


def secret(reference):
    values = {"TOKEN": f"{TOKEN}\n", "WRONG": "another-token"}
    if reference.env not in values:
        raise StepRefused(f"{reference} is not set.")
    return values[reference.env]


def spec(**fields):
    work = {} if "vllm" in fields else {"run": "true"}
    return TestSpec(name="bench", tpu=TPU, **work, **fields)


def holds(folder, text):
    return [f for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]
