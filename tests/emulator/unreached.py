"""`unreached.py MODULE LAUNCHES` fails if the emulated module has a kernel that never ran.

Each instance of a template counts, and so each body that is given to `for_each` and its like.
"""

import re
import subprocess
import sys
from pathlib import Path

module, launches = sys.argv[1:]
symbols = subprocess.check_output(["nm", "--defined-only", module], text=True)
# A kernel's mangled name begins with its own; what is defined within it begins with _ZZ.
named = r"^(\w+) [tTW] (_ZN8treemill(?:12_GLOBAL__N_1)?\d+[a-z_]+_kernel[EI]\w+)$"
kernels = {int(address, 16): name for address, name in re.findall(named, symbols, re.M)}
launched = set(map(int, Path(launches).read_text().split()))
if unnamed := launched - kernels.keys():
    sys.exit(f"{len(unnamed)} launched kernel(s) have names that do not end in _kernel.")
if missed := [kernels[address] for address in kernels.keys() - launched]:
    names = subprocess.check_output(["c++filt", *missed], text=True)
    sys.exit(f"No emulated test launches these kernels:\n{names}")
print(f"All {len(kernels)} kernels ran.")
