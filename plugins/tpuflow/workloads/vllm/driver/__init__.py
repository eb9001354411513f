"""Adds vLLM's commands to `workloads.driver`, and runs on the workers under the same rules."""
