"""A new objective is one Python file, one registration and its arithmetic."""

import json
import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.extending.package_copy import ROOT, PackageCopy, insert

ARITHMETIC = """

struct FairLoss {
  static constexpr const char* kName = "fair";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    const float scale = float(loss.parameter), error = score - label;
    const float share = scale / (greater(error, -error) + scale);
    return {share * error, share * share};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    const double ratio = loss.distance(score, label) / loss.parameter;
    return loss.parameter * loss.parameter * (ratio - exact_log(1 + ratio));
  }
};
"""

USE = """
import json
import numpy as np
import treemill as tm
from treemill.pipelines.definition.json_schema import pipeline_schema

def by_hand(scores, data):
    error = scores - data.labels
    share = np.float32(2) / (abs(error) + np.float32(2))
    return share * error, share * share

x = np.random.default_rng(0).random((600, 3), np.float32)
y = x[:, 0] * 4 + x[:, 1]
bins = tm.Bin().run(tm.Read(x, label=y, valid=tm.Read(x, label=y)).run())
model = tm.Train(objective="fair", alpha=2, num_iterations=5, boost_from_average=False).run(bins)
twin = tm.Train(objective=by_hand, num_iterations=5).run(bins)
ratio = abs(model.predict(x).astype(float) - y) / 2
try:
    tm.Train(objective="reg:fair")
except tm.ConfigError as error:
    advice = str(error)
print(json.dumps({
    "same scores": bool((model.predict(x) == twin.predict(x)).all()),
    "metric": [model.metrics["valid"]["fair"], float(np.mean(4 * (ratio - np.log1p(ratio))))],
    "start": [tm.Train(objective="fair").run(bins).base_scores.item(), float(y.mean())],
    "checked": sorted({check.file for check in tm.Export("out").run(model).checks if check.rows}),
    "loaded": tm.load("out").objective,
    "advice": advice,
    "in the schema": '"fair"' in json.dumps(pipeline_schema()),
}))
"""


def build_cpu_backend(sources, module):
    pybind11 = pytest.importorskip("pybind11")
    includes = [sources, pybind11.get_include(), sysconfig.get_path("include")]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-fPIC", "-ffp-contract=off", "-w"]
    compiler += ["-fvisibility=hidden", "-DTREEMILL_MODULE=_cpu", *(f"-I{i}" for i in includes)]
    shutil.copy(sources / "python/build.hpp.in", sources / "build.hpp")

    def compile_one(source):
        subprocess.run([*compiler, "-c", source, "-o", source.with_suffix(".o")], check=True)
        return source.with_suffix(".o")

    # A folder compiles as one file, which reads the large headers once.
    folders = {}
    for source in sorted(sources.rglob("*.cpp"), reverse=True):
        folders.setdefault(source.parent, []).append(f'#include "{source.name}"\n')
    for folder, lines in folders.items():
        (folder / "all.cc").write_text("".join(lines))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, (folder / "all.cc" for folder in folders)))
    subprocess.run([*compiler, "-shared", "-pthread", *objects, "-o", module], check=True)


@pytest.mark.timeout(900)
def test_a_new_objective_trains_is_measured_and_exports(tmp_path):
    copy = PackageCopy(tmp_path)
    copy.add("fair.py", "train/objectives/fair.py")
    table = copy.package / "train/objectives/table.py"
    insert(table, "fair, ", after="from treemill.train.objectives import ")
    insert(table, " fair.Fair,", after="ranking.LambdaRank,")
    sources = shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    losses = sources / "common/objectives/losses.hpp"
    insert(losses, ARITHMETIC, after="float gradient, hessian;\n};")
    insert(losses, "FairLoss, ", after="LossList<SquaredLoss, ")
    build_cpu_backend(sources, copy.module)

    found = json.loads(copy.run(USE))
    assert found["same scores"] and found["in the schema"]
    assert found["metric"][0] == pytest.approx(found["metric"][1])
    assert found["start"][0] == pytest.approx(found["start"][1])
    assert found["checked"] == ["checkpoint.tl", "model.txt", "triton/model/1/checkpoint.tl"]
    assert found["loaded"] == "fair"
    assert "Did you mean 'fair'?" in found["advice"]
