"""Plot validation mIoU against the label count, from the records of run.py, and print the same means as a table.

    python benchmarks/few_labels/plot.py few-labels.json --out few-labels.png

A point is the mean of the draws, and its bar is their range. Runs with other settings are separate lines.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

SETTING_FORMATS = {
    "minutes": "{:g} min",
    "epochs": "{} epochs",
    "device": "{}",
    "threads": "{} threads",
    "imgsz": "{}",
    "train_arguments": "{}",
}


def group_scores(records):
    """Return the mIoU percentages of the draws, by dataset, line name and label count."""
    varying_names = [name for name in SETTING_FORMATS if len({record[name] for record in records}) > 1]
    scores = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for record in sorted(records, key=lambda record: (record["method"], record["label_count"], record["seed"])):
        details = [SETTING_FORMATS[name].format(record[name]) for name in varying_names if record[name]]
        line_name = ", ".join([record["method"], *details])
        scores[record["data"]][line_name][record["label_count"]].append(100 * record["miou"])
    return scores


def draw_figure(scores):
    figure = Figure(figsize=(max(6, 4 * len(scores)), 4.2), layout="constrained")
    line_names = sorted({name for lines in scores.values() for name in lines})
    handle_by_name = {}
    for axes, (dataset_name, lines) in zip(
        figure.subplots(1, len(scores), squeeze=False)[0], scores.items(), strict=True
    ):
        for line_name, draws in lines.items():
            index = line_names.index(line_name)
            means = [fmean(values) for values in draws.values()]
            [handle_by_name[line_name]] = axes.plot(list(draws), means, f"C{index % 10}{'os^Dv'[index % 5]}-")
            axes.vlines(list(draws), *([*map(bound, draws.values())] for bound in (min, max)), f"C{index % 10}")
        label_counts = sorted({label_count for draws in lines.values() for label_count in draws})
        axes.set(title=dataset_name, xscale="log", xlabel="Labelled images", ylabel="Validation mIoU %")
        axes.set_xticks(label_counts, map(str, label_counts))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(handle_by_name.values(), handle_by_name, loc="outside lower center", ncols=len(scores), frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+", help="the JSON files of records")
    parser.add_argument("--out", type=Path, required=True, help="the PNG or SVG file to write")
    options = parser.parse_args()
    scores = group_scores([record for path in options.results for record in json.loads(path.read_text())])
    draw_figure(scores).savefig(options.out, dpi=120)
    print("| Dataset | Method | Labels | mIoU % | Draws |\n|---|---|--:|--:|---|")
    for dataset_name, lines in scores.items():
        for line_name, draws in lines.items():
            for label_count, values in draws.items():
                draw_text = ", ".join(f"{value:.1f}" for value in values)
                print(f"| {dataset_name} | {line_name} | {label_count} | {fmean(values):.1f} | {draw_text} |")


if __name__ == "__main__":
    main()
