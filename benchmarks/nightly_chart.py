#!/usr/bin/env python3
"""Draw the medians of nightly.py's lines: nightly_chart.py RESULTS.jsonl CHART.svg"""

import json
import sys
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

ENGINES = {"xgboost": "XGBoost script", "treemill": "treemill"}
STAGES = {"ingest": "#1f6fb2", "train": "#2a7f62", "export": "#d9730d", "score": "#8e5bb5"}


def main(results: str, chart: str) -> None:
    lines = list(map(json.loads, Path(results).read_text().splitlines()))
    runs = {
        engine: {
            key: median(run[key] for run in lines if run["engine"] == engine)
            for key in (*STAGES, "total")
        }
        for engine in ENGINES
    }
    figure = Figure(figsize=(7.5, 2.2), layout="constrained")
    axes, names = figure.subplots(), list(ENGINES.values())
    totals = [runs[engine]["total"] for engine in ENGINES]
    ends = [runs[engine]["total"] - sum(map(runs[engine].get, STAGES)) for engine in ENGINES]
    axes.barh(names, ends, color="#9ca3af", label="start")
    for stage, colour in STAGES.items():
        seconds = [runs[engine][stage] for engine in ENGINES]
        bars = axes.barh(names, seconds, left=ends, color=colour, label=stage)
        ends = [end + own for end, own in zip(ends, seconds, strict=True)]
    axes.bar_label(bars, [f"{total:.1f} s" for total in totals], padding=4)
    axes.set_xlim(0, 1.12 * max(totals))
    axes.set_title("From 26 million rows of Parquet to scores on disk, in seconds", fontsize=11)
    axes.legend(ncols=5, loc="upper right", frameon=False, fontsize=9, columnspacing=1)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "treemill"}):
        figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
