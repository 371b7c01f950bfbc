"""The command line."""

from dart.cli._main import main

__all__ = ["main"]
