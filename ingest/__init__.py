"""Sources, their schema and encoding, and bins."""

from treemill.ingest.bin import Bin
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.read import Read
from treemill.ingest.split import Split
from treemill.ingest.transform import Transform

__all__ = ["Bin", "BinnedDataset", "Dataset", "Read", "Split", "Transform"]
