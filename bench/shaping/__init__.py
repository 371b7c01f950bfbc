"""Whether a length penalty shortens episodes, and whether a failing judge is ever scored."""
