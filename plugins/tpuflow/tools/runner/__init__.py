"""Running a test in one process, without Airflow."""
