"""Workloads for `shoal.analysis`."""
