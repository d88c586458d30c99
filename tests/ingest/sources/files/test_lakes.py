"""Delta Lake and Iceberg tables give the rows and columns that their own libraries give."""

import datetime as dt
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.reading import fitted, rows_of, write


def rows(ids, city="New York", **more):
    cities = pa.array([city] * len(ids), pa.string())
    return pa.table({"id": ids, "city": cities, **{n: [v] * len(ids) for n, v in more.items()}})


def ids(source, **settings):
    return sorted(rows_of(source, **settings)["id"])


def assert_reads_as(source, expected):
    table = tm.Read(source).run().to_arrow()
    assert table.column_names == expected.column_names
    own, theirs = (sorted(t.to_pylist(), key=lambda row: row["id"]) for t in (table, expected))
    assert own == theirs


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


@pytest.fixture
def delta(deltalake, tmp_path):
    """Rows 3 and 4 in New York and 5 in 02134, and dead files of the rows 1 and 2."""
    path = tmp_path / "lake" / "my table"
    deltalake.write_deltalake(path, rows([1, 2]), partition_by=["city"])
    live = pa.concat_tables([rows([3, 4]), rows([5], "02134")])
    deltalake.write_deltalake(path, live, mode="overwrite")
    return path


def commit(path, *actions):
    number = len(list((path / "_delta_log").glob("*.json")))
    (path / "_delta_log" / f"{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(path, kind):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.fixture
def catalog(tmp_path):
    pytest.importorskip("pyiceberg"), pytest.importorskip("sqlalchemy")
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("shop")
    yield catalog
    catalog.close()


@pytest.fixture
def iceberg(catalog):
    """The same rows as `delta` has."""
    table = catalog.create_table("shop.sales", rows([0]).schema)
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(rows([1, 2]))
    table.overwrite(pa.concat_tables([rows([3, 4]), rows([5], "02134")]))
    return table


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def test_every_way_to_name_a_delta_table_gives_its_live_rows(deltalake, delta, tmp_path):
    table = deltalake.DeltaTable(delta)
    (tmp_path / "current").symlink_to(delta)
    globs = delta / "*/*.parquet", tmp_path / "lake/**/*.parquet"
    for source in (delta, delta.as_uri(), delta.parent, tmp_path / "current", table, *globs):
        assert_reads_as(source, pa.table(table.scan()))
    (tmp_path / "part").symlink_to(delta / "city=New%20York")
    for source in ("city=New%20York", "city=New%20York/*.parquet", "city=N*", "../../part"):
        assert ids(delta / source) == [3, 4]
    assert ids(deltalake.DeltaTable(delta, version=0)) == [1, 2]


def test_every_way_to_name_an_iceberg_table_gives_its_live_rows(iceberg, tmp_path):
    folder = folder_of(iceberg)
    (tmp_path / "current").symlink_to(folder)
    paths = folder, folder / "data", folder / "**/*.parquet", folder.parent, tmp_path / "current"
    for source in (*paths, iceberg, iceberg.metadata_location):
        assert_reads_as(source, iceberg.scan().to_arrow())
    assert ids(folder / "data/city=New+York") == ids(folder / "data/city=N*/*") == [3, 4]


def test_a_list_of_files_and_an_arrow_dataset_are_read_as_they_are(deltalake, delta, monkeypatch):
    table = deltalake.DeltaTable(delta)
    files, dataset = table.file_uris(), table.to_pyarrow_dataset()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert ids(files) == ids(dataset) == [3, 4, 5]


def test_a_table_may_lie_beside_plain_files(delta):
    (delta.parent / "more.csv").write_text("id,code\n6,01\n7,1\n")
    read = rows_of(delta.parent, categorical=["code"])
    assert (sorted(read["id"]), read["code"][:2]) == ([3, 4, 5, 6, 7], ["01", "1"])
    assert set(read["city"]) == {None, "New York", "02134"}


def test_one_delta_partition_is_scored_with_its_key_s_own_type(delta, tmp_path):
    assert rows_of(delta / "city=02134") == {"id": [5]}
    model = fitted({"city": ["02134", "2134"], "y": [8, 0]})
    assert model.predict(delta / "city=02134").tolist() == [8]
    scores = tm.Score(delta, tmp_path / "out", keep=["id"]).run(model, device="cpu")
    assert rows_of(scores / "city=02134") == {"id": [5], "prediction": [8]}


def test_delta_s_partition_types_and_added_columns_are_kept(deltalake, tmp_path):
    keys = {"day": dt.date(2024, 1, 2), "at": dt.datetime(2024, 1, 2, 3, tzinfo=dt.UTC), "n": 1.0}
    deltalake.write_deltalake(tmp_path, rows([1], "a/b%", **keys), partition_by=["city", *keys])
    later = rows([2], None, **keys, late=7)
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert_reads_as(tmp_path, pa.table(deltalake.DeltaTable(tmp_path).scan()))
    assert rows_of(tmp_path, features=["n"]) == {"n": [1, 1]}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_s_renamed_and_dropped_columns_are_followed(deltalake, tmp_path, mode):
    mapping = {"delta.columnMapping.mode": mode}
    table = rows([1], a=10, b=20)
    deltalake.write_deltalake(tmp_path, table, partition_by=["city"], configuration=mapping)
    metadata = logged(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][2:] = [schema["fields"][3] | {"name": "a"}]
    commit(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert rows_of(tmp_path) == {"id": [1], "city": ["New York"], "a": [20]}


def test_a_delta_table_in_another_filesystem_is_read_from_its_checkpoint(deltalake, delta):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    deltalake.DeltaTable(delta).create_checkpoint()
    deltalake.write_deltalake(delta, rows([6], "02134"), mode="append")
    for file in filter(Path.is_file, delta.rglob("*")):
        memory.pipe(f"/treemill-delta/{file.relative_to(delta)}", file.read_bytes())
    try:
        assert ids("memory://treemill-delta") == [3, 4, 5, 6]
        assert ids("/treemill-delta/city=02134", filesystem=memory) == [5, 6]
    finally:
        memory.rm("/treemill-delta", recursive=True)


def test_iceberg_s_columns_are_followed_and_its_buckets_are_no_columns(catalog):
    from pyiceberg.transforms import DayTransform
    from pyiceberg.types import DoubleType, LongType

    first = rows([1], a=10, b=20).append_column("f", pa.array([0.5], pa.float32()))
    table = catalog.create_table("shop.t", first.schema)
    table.append(first)
    with table.update_schema() as schema:
        schema.delete_column("a").rename_column("b", "c").update_column("f", DoubleType())
    with table.update_schema() as schema:
        schema.add_column("a", LongType())
    table.append(rows([2], c=21, f=0.1, a=11))
    assert_reads_as(folder_of(table), table.scan().to_arrow())
    assert sorted(rows_of(table)["c"]) == [20, 21]

    table = catalog.create_table("shop.days", pa.schema({"id": pa.int64(), "on": pa.date32()}))
    with table.update_spec() as spec:
        spec.add_field("on", DayTransform(), "on_day")
    file = folder_of(table) / "data" / "on_day=2024-01-02" / "0.parquet"
    write(file.parent, {"id": [1], "on": [dt.date(2024, 1, 2)]}, names=[file.name])
    table.add_files([str(file)])
    assert_reads_as(folder_of(table), table.scan().to_arrow())


def test_files_that_iceberg_keeps_elsewhere_count_once(iceberg, tmp_path):
    write(tmp_path / "lake" / "raw", rows([6]))
    iceberg.add_files([str(tmp_path / "lake/raw/part.0.parquet")])
    assert ids(folder_of(iceberg)) == ids(tmp_path / "lake") == [3, 4, 5, 6]
    with pytest.raises(tm.DataError, match="outside its folder"):
        tm.Read(folder_of(iceberg) / "data/city=New+York").run()


def test_an_iceberg_folder_that_held_two_tables_needs_the_catalog(catalog, iceberg):
    catalog.drop_table("shop.sales")
    again = catalog.create_table("shop.sales", rows([0]).schema)
    again.append(rows([9]))
    with pytest.raises(tm.DataError, match="Only its catalog knows"):
        tm.Read(folder_of(again)).run()
    (folder_of(again) / "metadata/version-hint.text").write_text(Path(again.metadata_location).name)
    assert ids(again) == ids(folder_of(again)) == [9]


def test_deletion_vectors_are_refused_where_they_are_used(deltalake, tmp_path):
    enabled = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, rows([1, 2]), configuration=enabled)
    assert ids(tmp_path) == ids(deltalake.DeltaTable(tmp_path).scan()) == [1, 2]
    add = logged(tmp_path, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    commit(
        tmp_path,
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": 34, "cardinality": 1}}},
    )
    with pytest.raises(tm.DataError, match=r"deletion vectors.*scan\(\)"):
        tm.Read(tmp_path).run()


def test_iceberg_s_delete_files_are_refused(iceberg, monkeypatch):
    """pyiceberg cannot write them, so its plan is given some."""
    from pyiceberg.table import DataScan, FileScanTask

    assert ids(iceberg.scan().to_arrow_batch_reader()) == [3, 4, 5]
    tasks = [FileScanTask(task.file, {task.file}) for task in iceberg.scan().plan_files()]
    monkeypatch.setattr(DataScan, "plan_files", lambda self: tasks)
    with pytest.raises(tm.DataError, match=r"delete files.*to_arrow_batch_reader"):
        tm.Read(folder_of(iceberg)).run()


def test_a_live_file_that_is_gone_is_named(delta):
    shutil.rmtree(delta / "city=02134")
    with pytest.raises(tm.DataError, match=r"city=02134.* is gone"):
        tm.Read(delta).run()


@pytest.mark.parametrize(
    ("marker", "part", "message"),
    [
        ("_delta_log/0.json", "day=1", "'delta' extra"),
        ("metadata/v1.metadata.json", "data/day=1", "'iceberg' extra"),
        ("2024/01/.hoodie_partition_metadata", "2024/01", "Hudi"),
    ],
)
def test_a_table_whose_log_cannot_be_read_is_refused(tmp_path, monkeypatch, marker, part, message):
    for name in [*sys.modules, "deltalake", "pyiceberg"]:
        if name.startswith(("deltalake", "pyiceberg")):
            monkeypatch.setitem(sys.modules, name, None)
    table = tmp_path / "t"
    write(table / part, rows([1]))
    (table / marker).parent.mkdir(exist_ok=True)
    (table / marker).touch()
    for source in (tmp_path, table, table / part, table / "**/*.parquet"):
        with pytest.raises(tm.DataError, match=f"{message}.*list of its current files"):
            tm.Read(source).run()


def test_a_table_s_version_is_in_the_cache_key(deltalake, delta, tmp_path):
    def bins(source):
        pipeline = tm.Pipeline(tm.Read(source, label="id"), tm.Bin())
        return pipeline.run(cache=tmp_path / "cache", device="cpu").train.bins.rows

    first, last = (deltalake.DeltaTable(delta, version=n) for n in (0, 1))
    assert [bins(source) for source in (delta, first, last, first)] == [3, 2, 3, 2]
    assert len(list((tmp_path / "cache").iterdir())) == 3
    last.restore(0)
    assert bins(delta) == 2


def test_a_change_of_iceberg_s_schema_alone_changes_the_identity(iceberg):
    reads = [tm.Read(iceberg), tm.Read(folder_of(iceberg))]
    before = [read.cache_identity() for read in reads]
    with iceberg.update_schema() as schema:
        schema.rename_column("id", "number")
    for old, read in zip(before, reads, strict=True):
        assert old is not None and read.cache_identity() != old


def test_plain_files_import_neither_library(tmp_path):
    pq.write_table(rows([1]), tmp_path / "0.parquet")
    code = "import sys, treemill; treemill.Read('.').run(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "treemill" in modules and not {"deltalake", "pyiceberg"} & set(modules)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_tables_partitions_are_chosen_and_skipped_by_their_own_values(kind, request):
    table = request.getfixturevalue(kind)
    assert ids(table, partitions="city = '02134'") == [5]
    assert ids(table, partitions="city > 'N'", latest={"city": 1}) == [3, 4]
    rows = tm.Transform(filter="city = 'New York'").run(tm.Read(table).run())
    assert sum(map(len, rows.streams[0].unskipped(range(3)))) == 2
    assert sorted(rows.to_arrow()["id"].to_pylist()) == [3, 4]
