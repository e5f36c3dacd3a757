"""`--like`: a refit that starts from an earlier model, and keeps its numbers and names.

It is an ordinary run, in which four steps come from here: the `request`, the `preparation`, the
`refit` from a `start`, and the `numbering`.
"""
