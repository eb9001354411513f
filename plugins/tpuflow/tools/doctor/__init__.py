"""Checking that a project is fit to run tests."""
