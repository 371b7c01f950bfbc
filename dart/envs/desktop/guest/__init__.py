"""The first process in a sandbox. It runs in the system's Python, and imports nothing of dart.

As process 1 it cannot be killed from inside, and it holds no task and no check.
"""
