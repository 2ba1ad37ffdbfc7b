"""Draws the README's chart from the tables of fits in docs/benchmarks.md."""

import argparse
import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| ([\w-]+) \| ([\d,]+ x [\d,]+) \|.* \| ([\d.]+)x \|$", re.MULTILINE)
MACHINE = "two cores of an AMD EPYC (Zen 5)"


def speed_ups() -> dict[str, float]:
    rows = ROW.findall((DOCS / "benchmarks.md").read_text(encoding="utf-8"))
    return dict(
        sorted(((f"{name}, {shape}", float(ratio)) for name, shape, ratio in rows), key=lambda row: row[1])
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--output", type=Path, default=DOCS / "images" / "speed.png")
    options, ratios = parser.parse_args(), speed_ups()
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#3274a1")
    axes.bar_label(bars, fmt="{:.1f}x", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.07, y=0.01)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed of fitting, over the faster of XGBoost and LightGBM (the line)")
    mean = statistics.geometric_mean(ratios.values())
    figure.suptitle(f"On {MACHINE}: {mean:.1f}x as the geometric mean")
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()
