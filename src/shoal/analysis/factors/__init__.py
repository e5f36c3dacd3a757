"""From ratings or baskets to factors, pairs and recommendations. Start with `findings.py`."""
