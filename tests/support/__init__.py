"""Fakes, and real parts started for tests."""
