"""The most that treemill takes. The README lists them for users."""

from treemill._cpu import MOST_LEAVES, MOST_ROWS

__all__ = [
    "MOST_BINS",
    "MOST_CATEGORIES",
    "MOST_COLUMNS",
    "MOST_FOLDS",
    "MOST_GROUPS",
    "MOST_LEAVES",
    "MOST_OUTPUTS",
    "MOST_ROWS",
    "MOST_SPARSE_COLUMNS",
]

MOST_BINS = 2**16 - 1
"""In a column, besides the one for missing values: a bin's number takes two bytes at most."""
MOST_CATEGORIES = 2**24
"""In a column, with those that only statistics use: a code must be exact as a float32."""
MOST_COLUMNS = 2**20
MOST_SPARSE_COLUMNS = 2**24
MOST_FOLDS = 1024
MOST_OUTPUTS = 4096
"""Classes, labels or offsets."""
MOST_GROUPS = 10_000
"""Values of the column by which an evaluation is divided."""
