"""The ranking: weights between items, from a regression of each item on the others."""
