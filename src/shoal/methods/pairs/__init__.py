"""The pairs of items that share baskets more often than chance explains. Start with `search.py`."""
