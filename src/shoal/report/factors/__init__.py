"""The report on a factorisation. `sections.py` puts it together."""
