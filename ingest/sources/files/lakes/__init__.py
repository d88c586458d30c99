"""Table formats, whose logs say which files are live and what their columns are now."""
