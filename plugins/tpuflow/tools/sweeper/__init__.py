"""Removing what leases have left behind."""
