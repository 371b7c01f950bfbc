"""Runs `agent.reward` where it cannot hurt the run: in worker processes, or else on threads.

This file imports nothing, since the workers load their part of the package alone.
"""
