"""Compute Engine: TPUs, and the fleet's CPU VMs."""
