"""What each group is like: its profile, name, totals, examples and place on a map."""
