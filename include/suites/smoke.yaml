name: smoke
description: Checks that a TPU can be had and that its workers see each other.
defaults:
  tpu: {accelerator: v6e-16, zones: [us-east5-b, europe-west4-a], tier: spot}
  timeout: 10m
tests:
  - name: hello
    run: echo "worker $TPUFLOW_WORKER of $TPUFLOW_WORKERS, among $TPUFLOW_HOSTS"

  - name: allreduce
    setup: bash install_jax.sh
    run: PATH="$PWD/env/bin:$PATH" python3 jax_bench.py
    files: [../workloads/install_jax.sh, ../workloads/jax_bench.py]
    env: {STEPS: 5}
    metrics:
      allreduce_ms: {better: lower, unit: ms}
      max_error: {max: 0}
