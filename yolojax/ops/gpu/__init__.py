"""Twins of the stock operations that are fast on a GPU."""
