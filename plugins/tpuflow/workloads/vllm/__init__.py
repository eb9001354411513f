"""Benchmarking vLLM: its fields, steps, default image, driver and readers."""
