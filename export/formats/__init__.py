"""The formats that `Export` can write, a file for each, and their table."""
