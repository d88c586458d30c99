#!/usr/bin/env python3
"""Compare treemill with XGBoost and Falcata on one GPU, then print the table and draw the chart.

    compare.py RESULTS.jsonl [WORKLOAD...] [--chart FILE.svg] [--all-modes]

Every peer runs once. treemill, and each peer within a quarter of the best, runs three times.
Falcata runs in fixed point, its fastest mode; --all-modes adds the other two.
Runs that RESULTS already holds are not repeated, so delete it on a new host.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from workloads import WORKLOADS

PEERS, OTHER_MODES = ["falcata-fixed", "xgboost"], ["falcata-stochastic", "falcata-float"]
REPEATS, NEAR_THE_BEST, SMALL_SCALE = 3, 1.25, 0.1


class Results:
    """The lines that peers.py has printed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        self.records = [json.loads(line) for line in path.read_text().splitlines()]

    def of(self, engine: str, name: str, scale: float = 1) -> list[dict[str, Any]]:
        key = (engine, name, scale)
        return [r for r in self.records if (r["engine"], r["workload"], r["scale"]) == key]

    def figure(self, engine: str, name: str, key: str, scale: float = 1) -> float:
        """Return a median; infinity for an engine that failed."""
        values = [r[key] for r in self.of(engine, name, scale) if key in r]
        return median(values) if values else float("inf")

    def total(self, engine: str, name: str) -> float:
        return self.figure(engine, name, "bin_s") + self.figure(engine, name, "train_s")

    def further_round(self, engine: str, name: str) -> float:
        first = self.figure(engine, name, "first_round_s")
        rest = self.figure(engine, name, "train_s") - first
        return rest / (WORKLOADS[name].rounds - 1) if rest > 0 else float("inf")

    def complete(self, engine: str, names: list[str], count: int, scale: float = 1) -> None:
        """Run `engine` until each workload has `count` records. Repeats time the set-up too."""
        lacking = {name: count - len(self.of(engine, name, scale)) for name in names}
        for repeats in sorted({n for n in lacking.values() if n > 0}):
            command = [sys.executable, str(Path(__file__).with_name("peers.py")), engine]
            command += [name for name in names if lacking[name] == repeats]
            command += [f"--repeats={repeats}", f"--scale={scale}", *["--set-up"] * (count > 1)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                for line in process.stdout or ():
                    if not line.startswith("{"):
                        continue
                    record = json.loads(line)
                    if engine == "treemill" and "error" in record:
                        process.kill()
                        sys.exit(f"treemill failed on {record['workload']}: {record['error']}")
                    self.records.append(record)
                    with self.path.open("a") as file:
                        file.write(line)
            if process.returncode:
                sys.exit(f"peers.py {engine} failed; its error is above.")

    def peers(self, name: str) -> list[str]:
        return [peer for peer in PEERS + OTHER_MODES if self.of(peer, name)]

    def is_near_the_best(self, engine: str, name: str) -> bool:
        """Judge by the first runs, in training or in binning plus training."""
        first = {peer: self.of(peer, name)[0] for peer in self.peers(name)}
        train = {peer: run.get("train_s", float("inf")) for peer, run in first.items()}
        whole = {peer: train[peer] + run.get("bin_s", 0) for peer, run in first.items()}
        return any(times[engine] <= NEAR_THE_BEST * min(times.values()) for times in (train, whole))


@dataclass(frozen=True)
class Row:
    """One workload: each of treemill's figures beside the best peer's for that figure."""

    name: str
    peer: str
    train: tuple[float, float]
    total: tuple[float, float]
    round: tuple[float, float]
    loss: tuple[float, float]
    memory: tuple[float, float]
    scaling: tuple[float, float]
    """The full workload's time and memory over those of a tenth."""


def compare(results: Results, name: str) -> Row:
    all_peers = results.peers(name)

    def figure(key: str) -> Any:
        return lambda engine, name: results.figure(engine, name, key)

    def pair(of: Any, peers: list[str] = all_peers) -> tuple[float, float]:
        return of("treemill", name), min(of(peer, name) for peer in peers)

    def growth(key: str) -> float:
        small = results.figure("treemill", name, key, SMALL_SCALE)
        return results.figure("treemill", name, key) / small

    by_speed = sorted(all_peers, key=lambda peer: results.figure(peer, name, "train_s"))
    fastest_modes = ["xgboost", next(peer for peer in by_speed if peer != "xgboost")]
    return Row(
        name,
        by_speed[0],
        pair(figure("train_s")),
        pair(results.total),
        pair(results.further_round),
        pair(figure("loss"), fastest_modes),
        pair(figure("gpu_mib")),
        (growth("train_s"), growth("gpu_mib")),
    )


def speed_up(pair: tuple[float, float]) -> float:
    return pair[1] / pair[0]


def times(ratio: float) -> str:
    return f"{ratio:.1f}x" if math.isfinite(ratio) else "not run"


def table(rows: list[Row]) -> str:
    headings = ["Workload", "Train s", "Fastest peer, s", "Training", "With binning"]
    headings += ["Each further round", "Loss", "GPU MiB", "Leanest peer", "10x rows: time, memory"]
    lines = [headings, ["---"] * len(headings)]
    for row in rows:
        ratios = [times(speed_up(pair)) for pair in (row.train, row.total, row.round)]
        lines.append([
            row.name, f"{row.train[0]:.3f}", f"{row.train[1]:.2f} {row.peer}", *ratios,
            f"{row.loss[0] / row.loss[1] - 1:+.1%}", *(f"{mib:,.0f}" for mib in row.memory),
            "{:.1f}x, {:.1f}x".format(*row.scaling),
        ])  # fmt: skip
    means = [
        times(geometric_mean(speed_up(getattr(row, key)) for row in rows))
        for key in ("train", "total", "round")
    ]
    lines.append(["Geometric mean", "", "", *means, "", "", "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(rows: list[Row], card: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: speed_up(row.train))
    figure = Figure(figsize=(7.5, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [speed_up(row.train) for row in rows]
    bars = axes.barh([row.name for row in rows], ratios, color="#2a7f62")
    labels = [f"{speed_up(r.train):.1f}x  ({r.train[0]:.2f} s, {r.train[1]:.2f} s)" for r in rows]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="white", linestyle=":")
    axes.set_xlim(0, 1.35 * max(ratios))
    axes.set_title(f"Training speed over the faster of XGBoost and Falcata\n{card}", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "treemill"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--all-modes", action="store_true")
    arguments = parser.parse_args()
    peers = PEERS + OTHER_MODES * arguments.all_modes
    results, names = Results(arguments.results), arguments.workloads
    results.complete("treemill", names, REPEATS)
    results.complete("treemill", names, REPEATS, SMALL_SCALE)
    for peer in peers:
        results.complete(peer, names, 1)
    for peer in peers:
        results.complete(peer, [n for n in names if results.is_near_the_best(peer, n)], REPEATS)
    rows = [compare(results, name) for name in names]
    print(table(rows))
    if arguments.chart:
        draw(rows, results.records[0]["card"], arguments.chart)


if __name__ == "__main__":
    main()
