"""Workloads for `shoal.methods`."""
