"""The grader's side. It runs in a Python environment of its own, and imports nothing of dart."""
