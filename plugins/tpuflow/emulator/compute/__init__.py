"""Compute Engine over REST: CPU and TPU VMs, and the instance groups that make slices."""
