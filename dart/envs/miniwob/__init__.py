"""MiniWoB++ pages in headless Chromium, which a child process drives through Playwright."""

from dart.envs.miniwob._provider import MiniWob

__all__ = ["MiniWob"]
