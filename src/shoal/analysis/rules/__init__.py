"""A few plain conditions for each group, and how many rows they get right. Start with `find.py`."""
