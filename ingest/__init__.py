"""Sources, their schema and encoding, and bins."""
