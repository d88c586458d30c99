"""From features to bins: one pass chooses the cuts and categories, and a second packs."""
