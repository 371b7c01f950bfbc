"""Counts the real learner's memory and work at real sizes, on a machine without a GPU."""
