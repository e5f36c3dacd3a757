"""Approximate nearest neighbours for the Euclidean, cosine and correlation metrics.

`search.py` is the entry point. An inverted file (`cells.py`) of 8-bit codes (`codes.py`) proposes
candidates, and `lists.py` measures them exactly. `probe.py` sets the effort from a sample.
"""
