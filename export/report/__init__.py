"""The page that describes a run."""
