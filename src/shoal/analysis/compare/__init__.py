"""New rows against the fitted ones: what a model keeps of those, and what has changed since."""
