"""New pickles name only what `treemill` exports, and hold a model as its versioned file."""

import copy
import io
import pickle

import cloudpickle
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.train.random_models import edge_rows, random_model


class NotingUnpickler(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.modules = set()

    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


class OwnTrain(tm.Train):
    pass


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_pickle_names_no_module_within_treemill(dumps, tmp_path):
    model = random_model("binary", categorical=0)
    rows = edge_rows(model, 60)
    classifier = tm.TreemillClassifier(num_iterations=1, min_data_in_leaf=1).fit(rows, [0, 1] * 30)
    bundle = tm.Export(tmp_path / "out", formats="treelite").run(model)
    pipeline = tm.Pipeline(
        tm.Read("a", valid=tm.Read("b")), tm.Transform(), tm.Bin(), tm.Train(), tm.Export("c")
    )
    unpickler = NotingUnpickler(dumps([tm.Train(init_model=model), classifier, bundle, pipeline]))
    train, classifier_again, bundle_again, pipeline_again = unpickler.load()
    assert {module for module in unpickler.modules if "treemill" in module} == {"treemill"}
    assert train.init_model.fingerprint == model.fingerprint
    assert_array_equal(classifier_again.predict_proba(rows), classifier.predict_proba(rows))
    assert bundle_again.checks == bundle.checks
    assert pipeline_again == pipeline


def test_a_pickled_model_is_its_file_and_is_checked_as_one(tmp_path):
    model = random_model("multiclass")
    model.save(tmp_path / "model")
    data = pickle.dumps(model)
    assert (tmp_path / "model").read_bytes() in data
    with pytest.raises(tm.DataError, match="Upgrade treemill"):
        pickle.loads(data.replace(b"treemill model 4", b"treemill model 9"))
    assert copy.deepcopy(model).fingerprint == model.fingerprint


def test_a_subclass_keeps_its_class():
    assert type(pickle.loads(pickle.dumps(OwnTrain(seed=1)))) is OwnTrain


def test_a_setting_that_a_pickle_lacks_takes_its_default():
    stage, estimator = tm.Train(seed=1), tm.TreemillRegressor(seed=1)
    del vars(stage)["num_leaves"], vars(estimator)["num_leaves"]
    for again in pickle.loads(pickle.dumps([stage, estimator])):
        assert (again.seed, again.num_leaves) == (1, 31)
