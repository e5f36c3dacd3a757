"""The files that the commands write, so that nothing of the user's is lost."""
