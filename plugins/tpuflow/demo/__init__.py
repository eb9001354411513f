"""The demos, and the Airflow on loopback that they share with tests and benchmarks."""
