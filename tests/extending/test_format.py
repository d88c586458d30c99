"""A new export format is one file and one line of the table."""

import json

import pytest

from tests.extending.package_copy import PackageCopy, insert
from treemill.export.formats.format import ExportedFile, Format

USE = """
import json, os
import treemill as tm
from tests.train.random_models import random_model
from treemill.pipelines.definition.json_schema import pipeline_schema

def refusal(model):
    try:
        tm.Export("refused", formats="treelite_gzip").run(model, device="cpu")
    except tm.ExportError as error:
        return str(error)

model = random_model("binary")
tm.Export("out", formats=["treelite_gzip", "report"]).run(model, device="cpu")
bundle = tm.verify("out", device="cpu")
found = {
    "checked": [check.file for check in bundle.checks if check.rows],
    "notes": bundle.notes,
    "defaults": tm.Export("out").formats,
    "in the schema": "treelite_gzip" in json.dumps(pipeline_schema()),
    "limit": refusal(random_model("multiclass")),
}
os.environ["SPOIL_GZIP"] = "1"
print(json.dumps(found | {"spoiled": refusal(model)}))
"""


def test_a_new_format_is_written_checked_listed_and_verified(tmp_path):
    copy = PackageCopy(tmp_path)
    copy.add("treelite_gzip.py", "export/formats/treelite_gzip.py")
    table = copy.package / "export/formats/table.py"
    insert(table, "treelite_gzip, ", after="from treemill.export.formats import ")
    insert(table, " treelite_gzip.FORMAT,", after="triton.FORMAT,")

    found = json.loads(copy.run(USE))
    assert found["checked"] == ["small/model.gz"] and found["in the schema"]
    assert found["notes"] == ["Unpack model.gz first."]
    assert found["defaults"] == ["lightgbm", "treelite", "triton", "report"]
    assert "small/model.gz" in json.loads((tmp_path / "out/manifest.json").read_text())["files"]
    assert "small/model.gz" in (tmp_path / "out/report.html").read_text()
    assert found["limit"] == "treelite_gzip takes one output."
    assert "small/model.gz in treelite" in found["spoiled"]
    assert not (tmp_path / "refused").exists()


def test_a_format_without_a_checker_cannot_be_defined():
    with pytest.raises(ValueError, match="unchecked"):
        Format(name="blind", files=(ExportedFile("model.bin", lambda draft: [b""], ()),))
