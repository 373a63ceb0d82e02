"""Times distilbert_qa under memory budgets, and PyTorch with its own ways to save memory."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import machine
import programs
from chart import Point, Series, scatter
from options import positive, prepare_output
from runner import TEALIGHT, Record, Runner, run_rounds, summaries
from sides import WORKLOADS, peer_runner

BUDGETS = ["96MiB", "192MiB", "384MiB", "768MiB", "1.25GiB"]
WHOLE = "whole batches"
PYTORCH_SETTINGS = {
    WHOLE: [],
    "micro-batch 4": ["--micro-batch=4"],
    "micro-batch 1": ["--micro-batch=1"],
    "micro-batch 1, recomputed": ["--micro-batch=1", "--recompute"],
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/budgets", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=1, metavar="N")
    parser.add_argument("--steps", type=positive, default=4, metavar="N")
    parser.add_argument("--chart", type=Path, default=programs.ROOT / "docs/reference/budgets.svg")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the figures as JSON")
    return parser.parse_args()


def series(name: str, results: dict[str, Record]) -> Series:
    points = [
        Point(own["peak_bytes"]["cpu"] / 2**20, own["seconds_per_step"], label.partition(": ")[2])
        for label, own in results.items()
        if label.startswith(name)
    ]
    return Series(name, sorted(points))


def main() -> int:
    options = parse()
    for path in filter(None, [options.chart, options.out]):
        prepare_output(path)
    workload = replace(WORKLOADS["distilbert_qa"], steps=options.steps)
    program = programs.build([workload.example], cuda=False, release=False)[workload.example]
    own: list[str | Path] = [program, "--synthetic", *workload.flags("cpu", "f32")]
    peer = peer_runner("torch", workload, "cpu", "f32")
    runners = [Runner(f"{TEALIGHT}: {size}", [*own, f"--memory={size}"]) for size in BUDGETS]
    runners += [Runner(f"{TEALIGHT}: {WHOLE}", [*own, f"--micro-batch={workload.batch_size}"])]
    runners += [
        peer.with_flags(f"PyTorch: {way}", *flags) for way, flags in PYTORCH_SETTINGS.items()
    ]

    results = summaries(run_rounds(runners, options.rounds))
    if options.out:
        options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(f"{machine.processor()}\n{'':36}{'s/step':>8}{'peak MiB':>10}{'predicted':>11}")
    for label, result in results.items():
        if "error" in result:
            raise SystemExit(f"{label} failed: {result['error']}")
        predicted = result.get("plan", {}).get("peak_bytes", {}).get("cpu")
        peaks = [
            f"{peak / 2**20:,.0f}" if peak else "-"
            for peak in (result["peak_bytes"]["cpu"], predicted)
        ]
        print(f"{label:36}{result['seconds_per_step']:8.2f}{peaks[0]:>10}{peaks[1]:>11}")
    lines = [series(name, results) for name in (TEALIGHT, "PyTorch")]
    options.chart.write_text(scatter(lines, "peak resident memory, MiB", "seconds for each step"))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
