"""Keeping a named TPU, and a job on it, alive: the one loop, with a plan that has no deadlines."""
