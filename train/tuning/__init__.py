"""Searching for settings, and joining the best models into one."""
