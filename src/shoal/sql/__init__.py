"""A saved clustering as one SQL query. Start with `export.py`."""
