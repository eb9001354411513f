"""A real Airflow on loopback, run as subprocesses: for the demo, tests and benchmarks."""
