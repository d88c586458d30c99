"""`functools.cached_property` as it is from Python 3.12 on, without a lock.

In 3.11 all instances of a class share that lock. A property that waits for other workers would
deadlock with one of those in another thread, or with a second run on the same workers.
"""

import functools
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __init__(self, function):
            super().__init__(function)
            self.lock = nullcontext()
