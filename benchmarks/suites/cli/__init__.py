"""Workloads for `shoal.cli`."""
