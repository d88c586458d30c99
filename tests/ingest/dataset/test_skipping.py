"""A filter skips the blocks that it rules out, and keeps the rows that it would have kept."""

import datetime as dt
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.engine import assert_same_bins, on_workers
from treemill.ingest.sources.files import parquet
from treemill.ingest.sources.files.parquet import ParquetReader

DAYS, GROUPS, EACH = 6, 4, 50
FIRST = dt.date(2026, 10, 1)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Within a day `n` is the row group's number times 50, plus the row's."""
    folder, rng = tmp_path_factory.mktemp("lake"), np.random.default_rng(0)
    n = np.arange(GROUPS * EACH)
    for day in range(DAYS):
        table = pa.table(
            {
                "n": n.astype(np.int16),
                "real": pa.array(np.where(n % 7, n / 10, np.nan), pa.float32(), mask=n % 11 == 0),
                "half": (n / 4).astype(np.float16),
                "huge": n.astype(np.uint64) + 2**63 - 100,
                "word": [f"{'aézω'[row // EACH]}{row % 3}" for row in n],
                "at": (np.datetime64("2026-01-01") + n.astype("m8[h]")).astype("M8[ns]") + 1,
                "end": pa.array(n, mask=n < EACH),
                "noise": rng.random(len(n)),
                "q": rng.integers(0, 40, len(n)),
                "y": rng.integers(0, 2, len(n)),
            }
        )
        own = folder / f"day={FIRST + dt.timedelta(day)}" / f"side={'lr'[day % 2]}"
        own.mkdir(parents=True)
        pq.write_table(table, own / "part.parquet", row_group_size=EACH)
    return folder


@pytest.fixture
def decoded(monkeypatch):
    blocks, read = Counter(), ParquetReader.read

    def counting(self, file, own, columns, *more):
        blocks.update((file.partition, block) for block in own if "noise" in columns.names)
        return read(self, file, own, columns, *more)

    monkeypatch.setattr(ParquetReader, "read", counting)
    return blocks


@pytest.fixture
def unskipped(monkeypatch):
    """Calls a function while every block is read."""

    def call(work):
        with monkeypatch.context() as patch:
            patch.setattr(
                "treemill.ingest.dataset.stream.possible_rows",
                lambda source, conditions: [range(source.rows)],
            )
            return work()

    return call


def filtered(source, condition, columns=(), **read):
    transform = tm.Transform(filter=condition, columns=dict(columns))
    return transform.run(tm.Read(source, label="y", **read).run())


def noise(dataset):
    return dataset.to_arrow()["noise"].to_pylist()


@pytest.mark.parametrize(
    ("condition", "blocks"),
    [
        ("day >= '2026-10-05'", 2 * GROUPS),
        ("EXTRACT(day FROM day) % 3 = 0 AND side = 'l'", GROUPS),
        ("NOT (side = 'l')", 3 * GROUPS),
        ("day BETWEEN '2026-10-02' AND '2026-10-03' AND noise < 2", 2 * GROUPS),
        ("n >= 150", DAYS),
        ("n > 149", DAYS),
        ("n >= 149", 2 * DAYS),
        ("50 > n", DAYS),
        ("n = 70 AND side = 'r'", 3),
        ("n BETWEEN 60 AND 100", 2 * DAYS),
        ("n IN (3, 199)", 2 * DAYS),
        ("(n < 10 OR n > 190) AND (day = '2026-10-01')", 2),
        ("n < 10 OR side = 'l'", 3 + 3 * GROUPS),
        ("n < 10 AND side = 'l' OR n > 190", 3 + DAYS),
        ("n > -1.5", DAYS * GROUPS),
        ("real > 15.5", DAYS),
        ("huge >= 9223372036854775858", DAYS),
        ("word = 'z1'", DAYS),
        ("\"word\" > 'z9'", 2 * DAYS),
        ("\"at\" < TIMESTAMP '2026-01-02 00:00:00'", DAYS),
        ('"end" > 160', 2 * DAYS),  # Nothing is known of a block of nulls.
        ("half > 40", DAYS * GROUPS),
        ("NOT n < 150", DAYS * GROUPS),
        ("n NOT BETWEEN 0 AND 149", DAYS * GROUPS),
        ("-n < -149", DAYS * GROUPS),
        ("n % 100 > 90", DAYS * GROUPS),
        ("(n > 9) IS DISTINCT FROM TRUE AND n > 149 OR n = 0", DAYS * GROUPS),
        ("n > 149 IS NOT TRUE", DAYS * GROUPS),
        ("CASE WHEN n < 9 AND side = 'l' THEN FALSE ELSE n < 9 OR TRUE END", DAYS * GROUPS),
    ],
)
def test_only_the_blocks_that_may_pass_are_decoded(lake, decoded, unskipped, condition, blocks):
    kept = noise(filtered(lake, condition))
    assert len(decoded) == blocks
    assert kept == unskipped(lambda: noise(filtered(lake, condition))) != []


@pytest.mark.parametrize("seed", range(40))
def test_random_conditions_keep_the_same_rows(lake, unskipped, seed):
    rng = random.Random(seed)

    def comparison():
        name, value = rng.choice(
            [
                ("n", lambda: rng.choice([-1, 0, 49, 50, 99.5, 150, 199])),
                ("real", lambda: rng.choice([4.9, 5.0, 9.9, 14.9, 19.9])),
                ("word", lambda: rng.choice(["'a2'", "'z'", "'é0'", "'ω2'", "'or'"])),
                ("day", lambda: f"'2026-10-0{rng.randint(1, 6)}'"),
                ('"end"', lambda: rng.choice([0, 50, 149])),
            ]
        )
        sign = rng.choice(["<", "<=", "=", "<>", ">", ">="])
        negated = rng.choice(["", "", "NOT "])
        return rng.choice(
            [
                f"{name} {sign} {value()}",
                f"{value()} {sign} {name}",
                f"{name} {negated}BETWEEN {value()} AND {value()}",
                f"{name} {negated}IN ({value()}, {value()})",
                f"{name} IS {negated}NULL",
            ]
        )

    def condition(depth):
        if depth == 0:
            return comparison()
        text = (
            f"{condition(depth - 1)} {rng.choice(['AND', 'or'])} {condition(rng.randrange(depth))}"
        )
        return rng.choice(["{}", "{}", "({})", "NOT ({})", "NOT {}"]).format(text)

    text = condition(2)
    assert noise(filtered(lake, text)) == unskipped(lambda: noise(filtered(lake, text))), text


def test_a_column_that_has_been_replaced_is_not_judged_by_its_statistics(lake):
    assert len(noise(filtered(lake, "n < 10", {"n": "199 - n"}))) == 10 * DAYS
    first = tm.Transform(columns={"side": "'l'"}).run(tm.Read(lake, label="y").run())
    assert len(noise(tm.Transform(filter="side = 'l'").run(first))) == DAYS * GROUPS * EACH


def test_a_files_own_column_wins_over_its_folders_key(tmp_path):
    for day, stored in (1, 9), (2, 2):
        (tmp_path / f"day={day}").mkdir()
        table = pa.table({"day": [stored], "noise": [day], "y": [0]})
        pq.write_table(table, tmp_path / f"day={day}/part.parquet")
    assert noise(filtered(tmp_path, "day > 5")) == [1]


@pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")
@pytest.mark.parametrize("query", [None, "q"])
def test_the_bins_and_the_hold_outs_are_as_without_skipping(lake, unskipped, query, device):
    def binned():
        rows = filtered(lake, "day > '2026-10-02' AND n >= 90", valid=0.3, query=query)
        return tm.Bin(max_bin=15).run(rows, device=device)

    assert_same_bins(binned(), unskipped(binned))


def test_a_worker_may_have_all_its_rows_skipped(lake):
    def work(collective):
        context = tm.Context(requested_device="cpu", collective=collective)
        rows = tm.Read(lake, label="y", features=["noise"]).run_in(context, None)
        rows = tm.Transform(filter="day = '2026-10-06'").run_in(context, rows)
        return tm.Bin().run_in(context, rows).train.bins.rows

    assert on_workers(3, work) == [0, 0, GROUPS * EACH]


def test_a_partition_that_is_ruled_out_is_opened_only_to_count_its_rows(lake, monkeypatch):
    opened, begin = Counter(), parquet._ParquetFile.__init__

    def counting(self, file, *more, **options):
        opened[file.partition[:14]] += "metadata" not in options or "read_dictionary" in options
        begin(self, file, *more, **options)

    monkeypatch.setattr(parquet._ParquetFile, "__init__", counting)
    tm.Bin().run(filtered(lake, "day = '2026-10-03' AND n > 9", features=["noise"]), device="cpu")
    del opened["day=2026-10-03"]
    assert list(opened.values()) == [1] * (DAYS - 1)


def test_a_filter_that_rules_out_everything_is_explained(lake):
    with pytest.raises(tm.DataError, match="no rows to train on"):
        tm.Bin().run(filtered(lake, "n > 1000", features=["noise"]), device="cpu")
