"""The report on a clustering, a module for each section. `sections.py` puts them in order."""
