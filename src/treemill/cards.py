"""Whether this build's GPU code can run on a card."""

import re

OLDEST = 75
_REINSTALL = "reinstall treemill on this machine, or install a wheel from `make wheel`"


def card_obstacle(capability: int, architectures: str) -> str | None:
    """Say why code built for CMake's `architectures` cannot run on a card, with the remedy.

    `capability` is 86 for sm_86.
    """
    if capability < OLDEST:
        return f"the GPU is sm_{capability}, and treemill needs sm_{OLDEST} (Turing) or newer"
    targets = [re.fullmatch(r"(\d+)([af]?)(?:-(real|virtual))?", a) for a in architectures.split()]
    if not targets or not all(targets):  # Such as 'all' or 'native', which only nvcc can tell.
        return None
    for number, only, form in (target.groups() for target in filter(None, targets)):
        is_kin = int(number) // 10 == capability // 10
        # Machine code runs on later cards of its generation, and PTX on all later ones.
        reaches = is_kin if form == "real" or only else True
        if int(number) == capability or (int(number) < capability and reaches and only != "a"):
            return None
    built = ", ".join(f"sm_{target[1]}" for target in filter(None, targets))
    return f"the GPU is sm_{capability}, and treemill was built for {built}; {_REINSTALL}"
