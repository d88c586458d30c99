"""Model formats, their check, and batch scoring."""
