"""The data behind a cluster report's switch, search and map. Start with `explorer.py`."""
