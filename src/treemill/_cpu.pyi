# Written by `make stubs` from the bindings in csrc/python.
from __future__ import annotations

import typing
from collections.abc import Callable, Sequence

import numpy
import typing_extensions
from numpy.typing import ArrayLike, NDArray

class BinMatrix:
    def __init__(
        self,
        rows: int,
        data: NDArray[numpy.uint8] | None,
        columns: typing.Annotated[ArrayLike, numpy.int64],
        features: typing.Annotated[ArrayLike, numpy.int64],
        lists: typing.Annotated[ArrayLike, numpy.int64] | None = None,
    ) -> None: ...

class Dictionary:
    def __init__(self, texts: Sequence[str]) -> None: ...
    def add_numbers(
        self,
        keys: typing.Annotated[ArrayLike, numpy.int64],
        counts: typing.Annotated[ArrayLike, numpy.int64],
    ) -> None: ...
    def contents(
        self,
    ) -> tuple[
        NDArray[numpy.int64], NDArray[numpy.int64], NDArray[numpy.int64], NDArray[numpy.uint8]
    ]: ...
    def size(self) -> int: ...

class Batch:
    def __init__(
        self, views: typing.Annotated[ArrayLike, numpy.uint8], span: int, rows: int, kept: int
    ) -> None: ...
    def place(self, block: int) -> None: ...
    def placed_bytes(self) -> int: ...

class Upload:
    def __init__(self, views: typing.Annotated[ArrayLike, numpy.uint8], rows: int) -> None: ...
    def bytes(self) -> int: ...
    def send(self, block: int) -> NDArray[numpy.uint8]: ...

class Scratch:
    def __init__(self, size: int, spilled: bool = False) -> None: ...
    def address(self) -> int: ...
    def zero(self) -> None: ...

class DistinctValues:
    def __init__(self, width: int, max_bin: int) -> None: ...
    def add(self, batch: Batch) -> None: ...
    def entries(self) -> NDArray[numpy.uint32]: ...
    def status(self) -> NDArray[numpy.uint32]: ...

class Packer:
    def __init__(
        self, matrix: BinMatrix, cuts: typing.Annotated[ArrayLike, numpy.float32]
    ) -> None: ...
    def add(self, batch: Batch, first_row: int) -> None: ...

class StoredEntries:
    def __init__(
        self,
        values: Batch,
        owner: typing.Any,
        rows: NDArray[numpy.int32] | None,
        starts: NDArray[numpy.int64] | None,
        chosen: NDArray[numpy.int64] | None,
    ) -> None: ...
    def cuts(
        self, uses: NDArray[numpy.uint8] | None, max_bin: int
    ) -> tuple[NDArray[numpy.float32], NDArray[numpy.int32], NDArray[numpy.uint8]]: ...
    def lists(
        self,
        places: NDArray[numpy.int32] | None,
        cuts: NDArray[numpy.float32] | None,
        cut_starts: NDArray[numpy.int64] | None,
    ) -> tuple[NDArray[numpy.int64], NDArray[numpy.uint64]]: ...

class KeyedRows:
    def __init__(
        self,
        first: NDArray[numpy.float32] | None,
        second: NDArray[numpy.float32] | None,
        keys: NDArray[numpy.int64] | None,
        inner_folds: int,
        first_row: int,
        query_of_row: NDArray[numpy.int32] | None,
    ) -> None: ...

class LabelTally:
    def __init__(
        self,
        labels: NDArray[numpy.float32] | None,
        weights: NDArray[numpy.float32] | None,
        targets: int,
        classes: bool,
        weight_scale: float,
        label_scale: float,
    ) -> None: ...

class Loss:
    def __init__(self, name: str, link: str, parameter: float) -> None: ...

class Ledger:
    def __init__(self, limbs: NDArray[numpy.int64] | None) -> None: ...

class LabelledRows:
    def __init__(
        self,
        rows: int,
        outputs: int,
        scores: NDArray[numpy.float32] | None,
        labels: NDArray[numpy.float32] | None,
        weights: NDArray[numpy.float32] | None,
        weight_scale: float,
    ) -> None: ...

class GradientArrays:
    def __init__(
        self,
        columns: int,
        gradient: NDArray[numpy.float32] | None,
        hessian: NDArray[numpy.float32] | None,
    ) -> None: ...

class GradientTask:
    def __init__(self, loss: Loss, rows: LabelledRows, out: GradientArrays) -> None: ...

class LossTask:
    def __init__(self, loss: Loss, rows: LabelledRows, ledger: Ledger) -> None: ...

class Projection:
    BLOCK: typing.ClassVar[int]
    def __init__(
        self,
        rows: int,
        seed: int,
        full: GradientArrays,
        reduced: GradientArrays,
        matrix: NDArray[numpy.float32] | None,
    ) -> None: ...

class QuantileSelection:
    def __init__(
        self,
        rows: LabelledRows,
        alpha: float,
        least: float,
        leaf_of_row: NDArray[numpy.int32] | None,
        copies: int,
        counts: NDArray[numpy.int64] | None,
        prefixes: NDArray[numpy.uint32] | None,
        wanted: NDArray[numpy.int64] | None,
        values: NDArray[numpy.float64] | None,
    ) -> None: ...

class StoredTrees:
    def __init__(
        self,
        tree_starts: NDArray[numpy.int64] | None,
        category_starts: NDArray[numpy.int64] | None,
        feature: NDArray[numpy.int32] | None,
        right: NDArray[numpy.int32] | None,
        categories: NDArray[numpy.int32] | None,
        missing_left: NDArray[numpy.uint8] | None,
        threshold: NDArray[numpy.float32] | None,
        value: NDArray[numpy.float32] | None,
        cuts: NDArray[numpy.float32] | None,
        cut_starts: NDArray[numpy.int64] | None,
        outputs: int,
        leaf_width: int,
    ) -> None: ...

class Queries:
    def __init__(
        self,
        starts: NDArray[numpy.int32] | None,
        query_of_row: NDArray[numpy.int32] | None,
        longest: int,
        order: NDArray[numpy.uint64] | None,
        spare: NDArray[numpy.uint64] | None,
    ) -> None: ...

class GradedRows:
    def __init__(
        self,
        rows: LabelledRows,
        queries: Queries,
        gains: NDArray[numpy.float32] | None,
        discounts: NDArray[numpy.float64] | None,
    ) -> None: ...

class Ndcg:
    def __init__(
        self, graded: GradedRows, depth: int, factors: NDArray[numpy.float64] | None
    ) -> None: ...

class LambdaRank:
    CHUNK: typing.ClassVar[int]
    def __init__(
        self,
        graded: GradedRows,
        out: GradientArrays,
        truncation: int,
        normalise: bool,
        inverse_ideal_dcg: NDArray[numpy.float64] | None,
        chunk_query: NDArray[numpy.int32] | None,
        chunk_rank: NDArray[numpy.int32] | None,
        sum_starts: NDArray[numpy.int64] | None,
        sums: NDArray[numpy.int64] | None,
        factors: NDArray[numpy.float32] | None,
    ) -> None: ...

class SortedClass:
    def __init__(
        self,
        rows: LabelledRows,
        output: int,
        is_positive: bool,
        own_rows: NDArray[numpy.int32] | None,
        first: int,
        scores: NDArray[numpy.float32] | None,
        sorted: Queries,
        weights: NDArray[numpy.int64] | None,
        sorted_weights: NDArray[numpy.int64] | None,
        running_weights: NDArray[numpy.int64] | None,
    ) -> None: ...

class GradientSample:
    def __init__(
        self,
        rows: int,
        first_row: int,
        total_rows: int,
        seed: int,
        top_rate: float,
        other_rate: float,
        gradients: GradientArrays,
        sizes: NDArray[numpy.float32] | None,
        sorted: Queries,
        chosen: NDArray[numpy.uint8] | None,
        weights: NDArray[numpy.float32] | None,
        sampled_weights: NDArray[numpy.float32] | None,
    ) -> None: ...

class Lifetimes:
    def __init__(self, noise: str, scale: float) -> None: ...

class RiskSets:
    CHUNK: typing.ClassVar[int]
    def __init__(
        self,
        rows: LabelledRows,
        time_of_row: NDArray[numpy.int32] | None,
        events: NDArray[numpy.float64] | None,
        scale: float,
        highest: NDArray[numpy.int64] | None,
        risks: NDArray[numpy.int64] | None,
        at_risk: NDArray[numpy.int64] | None,
        hazards: NDArray[numpy.float64] | None,
    ) -> None: ...

class GrowthRules:
    extra_trees: bool
    float32_gain: bool
    vector_leaves: bool
    def __init__(self) -> None: ...
    @property
    def bagging_fraction(self) -> float: ...
    @bagging_fraction.setter
    def bagging_fraction(self, arg0: float) -> None: ...
    @property
    def cat_l2(self) -> float: ...
    @cat_l2.setter
    def cat_l2(self, arg0: float) -> None: ...
    @property
    def cat_smooth(self) -> float: ...
    @cat_smooth.setter
    def cat_smooth(self, arg0: float) -> None: ...
    @property
    def feature_fraction(self) -> float: ...
    @feature_fraction.setter
    def feature_fraction(self, arg0: float) -> None: ...
    @property
    def feature_fraction_bynode(self) -> float: ...
    @feature_fraction_bynode.setter
    def feature_fraction_bynode(self, arg0: float) -> None: ...
    @property
    def gradient_bits(self) -> int: ...
    @gradient_bits.setter
    def gradient_bits(self, arg0: int) -> None: ...
    @property
    def lambda_l1(self) -> float: ...
    @lambda_l1.setter
    def lambda_l1(self, arg0: float) -> None: ...
    @property
    def lambda_l2(self) -> float: ...
    @lambda_l2.setter
    def lambda_l2(self, arg0: float) -> None: ...
    @property
    def largest_leaf(self) -> float: ...
    @largest_leaf.setter
    def largest_leaf(self, arg0: float) -> None: ...
    @property
    def learning_rate(self) -> float: ...
    @learning_rate.setter
    def learning_rate(self, arg0: float) -> None: ...
    @property
    def max_cat_threshold(self) -> int: ...
    @max_cat_threshold.setter
    def max_cat_threshold(self, arg0: int) -> None: ...
    @property
    def max_cat_to_onehot(self) -> int: ...
    @max_cat_to_onehot.setter
    def max_cat_to_onehot(self, arg0: int) -> None: ...
    @property
    def max_delta_step(self) -> float: ...
    @max_delta_step.setter
    def max_delta_step(self, arg0: float) -> None: ...
    @property
    def max_depth(self) -> int: ...
    @max_depth.setter
    def max_depth(self, arg0: int) -> None: ...
    @property
    def min_data_in_leaf(self) -> int: ...
    @min_data_in_leaf.setter
    def min_data_in_leaf(self, arg0: int) -> None: ...
    @property
    def min_data_per_group(self) -> int: ...
    @min_data_per_group.setter
    def min_data_per_group(self, arg0: int) -> None: ...
    @property
    def min_gain_to_split(self) -> float: ...
    @min_gain_to_split.setter
    def min_gain_to_split(self, arg0: float) -> None: ...
    @property
    def min_sum_hessian_in_leaf(self) -> float: ...
    @min_sum_hessian_in_leaf.setter
    def min_sum_hessian_in_leaf(self, arg0: float) -> None: ...
    @property
    def num_leaves(self) -> int: ...
    @num_leaves.setter
    def num_leaves(self, arg0: int) -> None: ...
    @property
    def path_smooth(self) -> float: ...
    @path_smooth.setter
    def path_smooth(self, arg0: float) -> None: ...
    @property
    def seed(self) -> int: ...
    @seed.setter
    def seed(self, arg0: int) -> None: ...

class Grower:
    def __init__(
        self,
        rules: GrowthRules,
        *,
        categorical: Sequence[bool],
        monotone: Sequence[int] = (),
        interactions: Sequence[Sequence[int]] = (),
        train: tuple[BinMatrix, NDArray[numpy.float32] | None],
        valid: Sequence[tuple[BinMatrix, NDArray[numpy.float32] | None]] = (),
        values: tuple[NDArray[numpy.float32] | None, NDArray[numpy.float32] | None],
        splits: tuple[NDArray[numpy.float32] | None, NDArray[numpy.float32] | None] | None = None,
        query_of_row: typing.Annotated[ArrayLike, numpy.int32] | None = None,
        chosen_rows: typing.Annotated[ArrayLike, numpy.uint8] | None = None,
        first_row: int = 0,
        total_rows: int,
        all_reduce: Callable[[str, int, int, int], None] | None = None,
        refit: tuple[
            NDArray[numpy.int32] | None, NDArray[numpy.float64] | None, Callable[[int, int], None]
        ]
        | None = None,
        room: int | None = None,
    ) -> None: ...
    def take(self) -> dict[str, numpy.ndarray]: ...

class Crew:
    def __init__(self, growers: list[Grower]) -> None: ...
    def grow(self, round: int) -> None: ...

class Predictor:
    def __init__(self, forest: typing.Any, base_scores: Sequence[float], features: int) -> None: ...
    def locate(
        self,
        matrix: NDArray[numpy.float32] | None,
        first: int,
        last: int,
        leaves: NDArray[numpy.int32] | None,
    ) -> None: ...
    def score(
        self,
        matrix: NDArray[numpy.float32] | None,
        first: int,
        last: int,
        scores: NDArray[numpy.float32] | None,
    ) -> None: ...

class Explainer:
    def __init__(
        self,
        forest: typing.Any,
        base_scores: Sequence[float],
        owners: Sequence[Sequence[int]],
        features: int,
        interactions: bool,
    ) -> None: ...
    def explain(
        self,
        matrix: NDArray[numpy.float32] | None,
        first: int,
        last: int,
        results: NDArray[numpy.float32] | None,
    ) -> None: ...

class CellReader:
    def __init__(
        self,
        names: Sequence[str],
        views: typing.Annotated[ArrayLike, numpy.uint8],
        dictionaries: Sequence[Dictionary | None],
        ticks: Sequence[typing.Any],
        refuses_unseen: bool,
        takes_matrices: bool,
    ) -> None: ...
    def read_matrix(self, matrix: numpy.ndarray) -> NDArray[numpy.float32] | None: ...
    def read_rows(self, rows: list[typing.Any]) -> NDArray[numpy.float32] | None: ...

class RowScorer:
    def __init__(
        self, predictor: Predictor, reader: CellReader, trees: int, outputs: int, link: str
    ) -> None: ...
    def score_cells(self, cells: typing.Any) -> NDArray[numpy.float32] | None: ...
    def score_encoded(self, row: NDArray[numpy.float32] | None) -> NDArray[numpy.float32]: ...

def add_trees(
    trees: StoredTrees,
    first: int,
    last: int,
    bins: BinMatrix,
    scores: NDArray[numpy.float32] | None,
) -> None: ...
def add_widest_gap(
    task: SortedClass,
    others: NDArray[numpy.int64] | None,
    scratch: NDArray[numpy.int64] | None,
    ledger: Ledger,
    slot: int,
) -> None: ...
def append_statistics(
    plans: NDArray[numpy.int64] | None,
    keys: NDArray[numpy.int64] | None,
    values: NDArray[numpy.float32] | None,
    rows: int,
    encoded: NDArray[numpy.float32] | None,
    wider: NDArray[numpy.float32] | None,
) -> None: ...
def apply_link(link: str, scores: NDArray[numpy.float32] | None, outputs: int) -> None: ...
def architectures() -> str: ...
def capability(card: int) -> int: ...
def choose_digits(selection: QuantileSelection, byte: int, leaves: int) -> None: ...
def collect_class_scores(task: SortedClass) -> None: ...
def column_view_type() -> numpy.dtype[typing.Any]: ...
def count_bins(
    matrix: BinMatrix, rows: NDArray[numpy.int64] | None, counts: NDArray[numpy.int64] | None
) -> None: ...
def count_digits(selection: QuantileSelection, byte: int, leaves: int) -> None: ...
def count_values(batch: Batch) -> tuple[NDArray[numpy.int64], NDArray[numpy.int64]]: ...
def cumulative_discounts(ranks: int) -> NDArray[numpy.float64]: ...
def current_card() -> int: ...
def cuts_between(keys: typing.Annotated[ArrayLike, numpy.uint32]) -> NDArray[numpy.float32]: ...
def describe_arrow(
    batch: tuple[typing_extensions.CapsuleType, typing_extensions.CapsuleType],
    places: typing.Annotated[ArrayLike, numpy.int64],
) -> NDArray[numpy.uint8]: ...
def device_count() -> int: ...
def exact_log(x: float) -> float: ...
def fill_cox_gradients(task: RiskSets, out: GradientArrays) -> None: ...
def fill_gradients(tasks: Sequence[GradientTask]) -> None: ...
def fill_lambdas(ranking: LambdaRank) -> None: ...
def fill_lifetime_gradients(model: Lifetimes, rows: LabelledRows, out: GradientArrays) -> None: ...
def fill_sample(
    batch: Batch, keys: NDArray[numpy.uint32] | None, slots: int, step: int, first_row: int
) -> None: ...
def find_columns(
    batch: tuple[typing_extensions.CapsuleType, typing_extensions.CapsuleType],
    places: Sequence[int],
    dictionaries: Sequence[Dictionary],
) -> tuple[NDArray[numpy.float32], list[int]]: ...
def find_conflicts(
    matrix: BinMatrix, features: typing.Annotated[ArrayLike, numpy.int32]
) -> NDArray[numpy.int64]: ...
def find_highest_score(task: RiskSets) -> None: ...
def from_sortable_bits(bits: int) -> float: ...
def held_bytes() -> int: ...
def hold_out(
    numbers: NDArray[numpy.int64] | None,
    first: int,
    fraction: float,
    seed: int,
    flags: NDArray[numpy.bool] | None,
) -> None: ...
def invert_ideal_dcg(
    graded: GradedRows, depth: int, inverses: NDArray[numpy.float64] | None
) -> None: ...
def is_spilled(address: int) -> bool: ...
def learn_columns(
    batch: tuple[typing_extensions.CapsuleType, typing_extensions.CapsuleType],
    places: Sequence[int],
    dictionaries: Sequence[Dictionary],
    counted: typing.Annotated[ArrayLike, numpy.int64] | None,
) -> NDArray[numpy.int32]: ...
def lookup_entry_type() -> numpy.dtype[typing.Any]: ...
def mark_values(
    values: NDArray[numpy.float32] | None, lowest: int, present: NDArray[numpy.int32] | None
) -> None: ...
def number_rows(
    starts: NDArray[numpy.int32] | None, first: int, query_of_row: NDArray[numpy.int32] | None
) -> None: ...
def pack_lists(matrix: BinMatrix, packed: BinMatrix) -> None: ...
def place_other_class(task: SortedClass, others: NDArray[numpy.int64] | None) -> None: ...
def probe_sizes(task: GradientSample, round: int) -> None: ...
def project_gradients(projection: Projection, round: int) -> None: ...
def propose_merges(
    sample: typing.Annotated[ArrayLike, numpy.uint16],
    bins: typing.Annotated[ArrayLike, numpy.int64],
) -> tuple[NDArray[numpy.int64], NDArray[numpy.int64]]: ...
def quantile_cuts(
    keys: NDArray[numpy.uint32] | None,
    slots: int,
    columns: typing.Annotated[ArrayLike, numpy.int64],
    max_bin: int,
) -> NDArray[numpy.float32]: ...
def rare_cuts(values: NDArray[numpy.float32] | None, max_bin: int) -> NDArray[numpy.float32]: ...
def read_bins(
    matrix: BinMatrix,
    features: typing.Annotated[ArrayLike, numpy.int64],
    rows: typing.Annotated[ArrayLike, numpy.int64],
) -> NDArray[numpy.uint16]: ...
def read_codes(bins: BinMatrix, feature: int, codes: NDArray[numpy.float32] | None) -> None: ...
def recode_values(
    values: NDArray[numpy.float32] | None,
    lowest: int,
    table: NDArray[numpy.float32] | None,
    recoded: NDArray[numpy.float32] | None,
) -> None: ...
def sample_by_size(task: GradientSample, round: int) -> None: ...
def sampled_rows(slots: int, step: int) -> NDArray[numpy.int64]: ...
def scale_gradients(arrays: GradientArrays, factor: float) -> None: ...
def set_ceiling(size: int) -> None: ...
def set_lender(lend: Callable[[int], int], take_back: Callable[[int], None]) -> None: ...
def set_threads(threads: int) -> int: ...
def sort_by_score(graded: GradedRows) -> None: ...
def sort_class_scores(task: SortedClass) -> None: ...
def spare_keys(rows: int, queries: int) -> int: ...
def spread_entries(
    values: NDArray[numpy.uint8] | None,
    columns: NDArray[numpy.int32] | None,
    row_starts: NDArray[numpy.int64] | None,
    places: NDArray[numpy.int32] | None,
    kind: str,
    width: int,
    matrix: NDArray[numpy.uint8] | None,
) -> None: ...
def start_scores(
    base_scores: NDArray[numpy.float32] | None,
    offsets: NDArray[numpy.float32] | None,
    scores: NDArray[numpy.float32] | None,
) -> None: ...
def storage_names() -> list[str]: ...
def sum_by_line(rows: KeyedRows, tally: LabelTally, sums: NDArray[numpy.int64] | None) -> None: ...
def sum_cox_losses(task: RiskSets, ledger: Ledger, slot: int) -> None: ...
def sum_labels(rows: LabelledRows, count: int, classes: bool, ledger: Ledger) -> None: ...
def sum_lifetime_losses(
    model: Lifetimes, rows: LabelledRows, ledger: Ledger, slot: int
) -> None: ...
def sum_losses(tasks: Sequence[LossTask], slots: Sequence[int]) -> None: ...
def sum_ndcg(ndcg: Ndcg, ledger: Ledger, slot: int) -> None: ...
def sum_outscoring(task: SortedClass, ledger: Ledger, slot: int) -> None: ...
def sum_precisions(
    task: SortedClass, others: NDArray[numpy.int64] | None, ledger: Ledger, slot: int
) -> None: ...
def sum_risks(task: RiskSets) -> None: ...
def sum_values(values: NDArray[numpy.float32] | None, ledger: Ledger, slot: int) -> None: ...
def survey_values(
    values: NDArray[numpy.float32] | None, found: NDArray[numpy.int64] | None
) -> None: ...
def synchronize() -> None: ...
def take_listed_rows(
    matrix: BinMatrix, order: NDArray[numpy.int64] | None
) -> tuple[NDArray[numpy.int64], NDArray[numpy.uint64]]: ...
def take_peak_bytes() -> int: ...
def take_rows(matrix: BinMatrix, order: NDArray[numpy.int64] | None, taken: BinMatrix) -> None: ...
def take_values(
    values: NDArray[numpy.float32] | None,
    lines: int,
    order: NDArray[numpy.int64] | None,
    taken: NDArray[numpy.float32] | None,
) -> None: ...
def transpose_entries(
    values: NDArray[numpy.uint8] | None,
    columns: NDArray[numpy.int32] | None,
    row_starts: NDArray[numpy.int64] | None,
    sorted: NDArray[numpy.uint8] | None,
    rows: NDArray[numpy.int32] | None,
    starts: NDArray[numpy.int64] | None,
) -> bool: ...
def weigh_queries(ndcg: Ndcg, ledger: Ledger) -> None: ...
def why_no_cuda() -> str: ...
def write_floats(batch: Batch, matrix: NDArray[numpy.float32] | None) -> None: ...
def write_line_bins(
    rows: KeyedRows,
    table: NDArray[numpy.uint8] | None,
    columns: int,
    bins: NDArray[numpy.uint8] | None,
) -> None: ...
def write_merged(matrix: BinMatrix, merged: BinMatrix) -> None: ...
def write_pair_keys(
    first: NDArray[numpy.float32] | None,
    second: NDArray[numpy.float32] | None,
    keys: NDArray[numpy.int64] | None,
) -> None: ...

FEWEST_SAMPLED: int
LIMBS: int
LIMB_BITS: int
LOWEST_EXPONENT: int
MOST_LEAVES: int
MOST_ROWS: int
READ_CATEGORY: int
READ_INDEX: int
READ_TIME: int
ROW_PADDING: int
