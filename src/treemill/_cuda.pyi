# Both backends link the same bindings.
from treemill._cpu import *  # noqa: F403
