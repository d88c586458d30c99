"""Keeping stages' outputs and checkpoints from run to run."""
