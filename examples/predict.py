"""Score a few flights with the model that flights.yaml exports."""

from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq

import treemill as tm

here = Path(__file__).parent
model = tm.load(here / "out" / "flights")
flights = pq.read_table(here / "flights").slice(0, 5)

print("Chance of arriving late:", model.predict(flights))
if find_spec("nvforest"):
    print("The same from nvForest: ", model.predict(flights, engine="fil"))
