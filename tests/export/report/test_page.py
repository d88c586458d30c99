from dataclasses import replace
from html.parser import HTMLParser

import pytest

import treemill as tm
from tests.train.frames import frame, read
from tests.train.random_models import leaf, model_of, random_model, split
from treemill.ingest.schema import Feature


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


def report_of(model, tmp_path, **context):
    stage = tm.Export(tmp_path / "out", formats=["treelite", "report"])
    bundle = stage.run_in(tm.Context(requested_device="cpu", **context), model)
    return bundle, Page((bundle.path / "report.html").read_text(encoding="utf-8"))


def test_the_report_tells_the_whole_run_and_needs_no_other_file(tmp_path):
    history = {"test": {"auc": [0.6, 0.75, 0.7], "loss": [0.5, 0.4, float("inf")]}}
    model = random_model("binary", rounds=2, history=history, parameters={"num_leaves": 24})
    timings = {"Read": 0.25, "Train": 12.5}
    bundle, page = report_of(model, tmp_path, timings=timings, definition="stages: []")
    assert page.tags.count("svg") == 2
    assert all(link.startswith("#") for link in page.links)
    expected = {"test auc", "0.75", "kept: round 2", "12.5", "stages: []", "num_leaves = 24"}
    assert expected | {model.fingerprint, bundle.checks[0].outcome} <= set(page.texts)
    assert "3 categories: 0, 1, 2" in page.texts


def test_names_and_values_stay_text(tmp_path):
    name = r"<b>$\x$ & 名"
    model = model_of([Feature(name, "category", (name,))], [split(0, leaf(1), leaf(2), 0, 0, [0])])
    model = replace(model, history={name: {name: [1.0]}}, parameters={name: name}, classes=(name,))
    bundle, page = report_of(model, tmp_path / "<b>", timings={name: 1}, definition=name)
    assert "b" not in page.tags + Page(bundle._repr_html_()).tags
    assert page.texts.count(name) == 6


def test_a_bare_model_has_a_report_too(tmp_path):
    _, page = report_of(random_model("no-rounds"), tmp_path)
    assert {"There was no validation set.", "No tree has a split."} <= set(page.texts)


@pytest.mark.parametrize(
    ("objective", "outputs", "expected"),
    [
        ("binary", 1, {"ROC curve", "Calibration", "Class 1"}),
        ("multiclass", 3, {"ROC curve", "Class 2"}),
        ("regression", 2, {"label - prediction", 'Mean of "y1"'}),
        ("lambdarank", 1, {"the best order", "Queries"}),
    ],
)
def test_each_kind_of_model_gets_its_plots_folds_and_shap(objective, outputs, expected, tmp_path):
    train = tm.Train(objective=objective, num_iterations=3)
    stages = read(frame(objective, 600, outputs)), tm.Split(folds=2), tm.Bin(), train
    _, page = report_of(tm.Pipeline(*stages).run(device="cpu"), tmp_path)
    assert expected | {"600", "fold 1", "standard error", "Mean SHAP value"} <= set(page.texts)


@pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")
def test_a_rejected_models_report_has_the_gate_and_no_markup_of_the_users(tmp_path):
    name, rows = "<b>$\\x$", frame("binary", 600)
    own = [None if kind is None else name + kind for kind in rows["kind"].to_pylist()]
    rows = rows.drop_columns("kind").append_column(name, [own])
    bins = tm.Bin(max_categories=5).run(read(rows).run())
    good, poor = (tm.Train(objective="binary", num_iterations=n).run(bins) for n in (9, 1))
    with pytest.raises(tm.EvaluationError) as caught:
        tm.Evaluate(rows, baseline=good, by=name).run(poor)
    _, page = report_of(tm.load(caught.value.path), tmp_path)
    assert "b" not in page.tags and "script" not in page.tags
    assert any(text.startswith("FAILED: binary_logloss") for text in page.texts)
    shops = [shop for shop in rows["shop"].to_pylist() if shop]
    dropped = sum(shop not in poor.schema.features[5].categories for shop in shops) / 600
    expected = {"Baseline", "PSI", "Mean SHAP value", f"{name}kind 3", f"{dropped:.1%}"}
    assert expected | {f"{1 - len(shops) / 600:.1%}"} <= set(page.texts)
