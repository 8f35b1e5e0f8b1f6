"""The table and the plot of `accuracy.py`. Runs that differ only in their seed make one entry."""

import collections
from pathlib import Path

import numpy as np

_ENTRY = "data", "network", "start", "recipe", "size", "epochs"
_COLOURS = {"yolo-fastest-1.1": "tab:blue", "yolo11n": "tab:orange"}


def _entries(rows: list[dict]) -> list[dict]:
    seeds = collections.defaultdict(list)
    for row in rows:
        seeds[tuple(row[name] for name in _ENTRY)].append(row)
    return [
        runs[0]
        | {
            name: np.mean([run.get(name, np.nan) for run in runs], 0)
            for name in ("map", "minutes", "ms")
        }
        | {"seeds": len(runs)}
        for _, runs in sorted(seeds.items())
    ]


def print_table(rows: list[dict]) -> None:
    titles = *map(str.capitalize, _ENTRY), "Seeds", "mAP@0.50 / @0.75", "Minutes", "ms"
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for entry in _entries(rows):
        cells = [str(entry[name]) for name in (*_ENTRY, "seeds")]
        cells += [" / ".join(f"{score:.3f}" for score in entry["map"])]
        cells += [f"{entry[name]:.1f}" for name in ("minutes", "ms")]
        print(f"| {' | '.join(cells)} |")


def draw(rows: list[dict], path: Path) -> None:
    """A column for each set, and a row for each IoU."""
    from matplotlib.figure import Figure

    entries = [entry for entry in _entries(rows) if entry["recipe"] != "darknet"]
    sets = sorted({entry["data"] for entry in entries})
    figure = Figure((2.4 * len(sets), 5.2), layout="constrained")
    panels, legend = figure.subplots(2, len(sets), sharey="row", squeeze=False), {}
    for entry in entries:
        colour, is_scratch = _COLOURS[entry["network"]], entry["start"] == "scratch"
        style = {"mec": colour, "mfc": "none" if is_scratch else colour}
        marker, column = "s" if entry["start"] == "whole" else "o", sets.index(entry["data"])
        for panel, score in zip(panels[:, column], entry["map"], strict=True):
            (dot,) = panel.plot(entry["ms"], score, marker, **style)
            legend[f"{entry['network']}, {entry['start']}"] = dot
    for name, top, bottom in zip(sets, *panels, strict=True):
        widest = max(entry["ms"] for entry in entries if entry["data"] == name)
        top.set(title=name, xlim=(0, 1.15 * widest), ylim=(0, 1))
        bottom.set(xlabel="ms for an image", xlim=(0, 1.15 * widest), ylim=(0, 1))
    for panel, iou in zip(panels[:, 0], ("0.50", "0.75"), strict=True):
        panel.set_ylabel(f"mAP@{iou}")
    for panel in panels.flat:
        panel.grid(alpha=0.3)
    labels = sorted(legend)
    figure.legend(map(legend.get, labels), labels, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)
