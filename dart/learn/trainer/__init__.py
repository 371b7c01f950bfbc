"""What runs in the learner's own processes, on torch."""
