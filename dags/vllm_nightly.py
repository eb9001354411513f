"""An Airflow DAG that asks each night whether vLLM got slower on TPU, and for which model."""

from tpuflow import TpuSuite

SERVE = {
    "server_args": "--max-model-len 2048 --no-enable-prefix-caching",
    "loads": [{"prompts": 100, "concurrency": 8}, {"prompts": 1000, "concurrency": 128}],
}
SMALL = {"name": "small", "model": "Qwen/Qwen3-0.6B", "accelerator": "v6e-1"}
LLAMA = {"name": "llama", "model": "meta-llama/Llama-3.1-8B-Instruct", "accelerator": "v6e-4"}
LARGE = {"name": "large", "model": "Qwen/Qwen3-32B"}
TPU7X = {"tpu": {"accelerator": "tpu7x-8", "zones": "us-central1-c", "tier": "flex-start"}}
GATED = {"secrets": {"HF_TOKEN": "variable:hf_token"}}

dag = TpuSuite(
    name="vllm_nightly",
    description=__doc__,
    schedule="0 10 * * *",
    max_tpus=3,
    defaults={"tpu": {"zones": "us-east5-b", "tier": "spot"}, "confirm": True, "bisect": True},
    tests=[{"name": "serve", "vllm": SERVE, "matrix": [SMALL, LLAMA | GATED, LARGE | TPU7X]}],
)
