"""Runs on the workers, so it needs only the standard library of Python 3.8 and no other tpuflow.

It is copied into the working folder, and each step calls it with one of the commands in `main`.
"""
