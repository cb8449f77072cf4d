"""Starts child processes, and sees that none outlives its run."""
