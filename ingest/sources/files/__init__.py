"""Files as a source: listing them, a reader for each format, and one schema over all."""
