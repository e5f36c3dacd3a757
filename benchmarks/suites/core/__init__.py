"""Workloads for `shoal.core`."""
