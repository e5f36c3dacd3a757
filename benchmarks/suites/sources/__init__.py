"""Workloads for `shoal.sources`."""
