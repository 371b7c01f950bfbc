"""The `grounding` preset, beside what a policy wins that does not look."""
