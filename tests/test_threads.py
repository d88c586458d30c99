"""The default number of threads follows OMP_NUM_THREADS and a container's CPU quota."""

import math
import os
import subprocess
import sys

import pytest

from treemill import threads

PROGRAM = """
import os, numpy as np, treemill as tm
x = np.random.default_rng(0).normal(size=(50_000, 4))
before = len(os.listdir("/proc/self/task"))
data = tm.Bin().run(tm.Read(x, label=x[:, 0]).run(), device="cpu", threads={0})
tm.Train(num_iterations=2).run(data, threads={0}).predict(x, threads={0})
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.parametrize(
    ("variable", "argument", "started"), [("1", None, 0), ("3,1", None, 2), ("1", 4, 3)]
)
def test_omp_num_threads_holds_unless_threads_is_given(variable, argument, started):
    command = [sys.executable, "-c", PROGRAM.format(argument)]
    environment = os.environ | {"OMP_NUM_THREADS": variable}
    assert int(subprocess.check_output(command, env=environment)) == started


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        (
            "5:memory:/\n4:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_quota_is_the_least_above_the_process(groups, files, quota, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize("variable", ["", "0", "many"])
def test_a_quota_caps_the_cores(variable, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(threads, "cpu_quota", lambda: 2.5)
    assert threads.default_threads() == 3
