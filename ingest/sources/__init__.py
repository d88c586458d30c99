"""Everything that rows can be read from, behind the one interface of `Source`."""
