"""Times each matrix product of the built-in models beside MKL, oneDNN and OpenBLAS, in turns.

The shapes are those of the kernels' benchmark. Prints a table of the best run of each, in GFLOP/s.
"""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from programs import ROOT

PATIENCE_SECONDS = 0.2
FEWEST_RUNS = 3
# A library's threads spin for a while after its last product, and would slow the next library.
PAUSE_SECONDS = 0.1
# Three sizes with a sign between them, and the best rate.
LINE = re.compile(r"(\d+) . (\d+) . (\d+) +([\d.]+)")

Shape = tuple[int, int, int]
"""Rows, columns and depth."""


@dataclass(frozen=True)
class Benchmark:
    """The kernels' benchmark program."""

    path: Path

    @classmethod
    def build(cls) -> "Benchmark":
        command = ["cargo", "build", "--bench=kernels", "--message-format=json-render-diagnostics"]
        messages = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        paths = (json.loads(message).get("executable") for message in messages)
        return cls(Path(next(filter(None, paths))))

    def products(self) -> list[str]:
        return subprocess.check_output([self.path, "--list-products"], text=True).splitlines()

    def time(self, name: str) -> tuple[Shape, float]:
        output = subprocess.check_output([self.path, "--bench", name], text=True)
        [(rows, columns, depth, rate)] = LINE.findall(output)
        return (int(rows), int(columns), int(depth)), float(rate)


def libraries(name: str, shape: Shape) -> dict[str, Callable[[], object]]:
    """The product in each library, on operands that are stored as in training."""
    rows, columns, depth = shape
    left = torch.rand(depth, rows).T if "weight gradient" in name else torch.rand(rows, depth)
    right = torch.rand(columns, depth).T if "forward" in name else torch.rand(depth, columns)
    # NumPy asks for huge pages, as tealight does.
    arrays = [np.array(operand.numpy(), order="K") for operand in (left, right)]
    out = np.zeros((rows, columns), np.float32)
    left, right, tensor = map(torch.from_numpy, [*arrays, out])
    # PyTorch reaches oneDNN as a linear layer, so it gets that layout for nothing.
    inputs, weight = left.contiguous(), right.T.contiguous()
    if "step" in name:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.to_mkldnn(), rows)
    return {
        "MKL": lambda: torch.mm(left, right, out=tensor),
        "oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""),
        "OpenBLAS": lambda: np.matmul(arrays[0], arrays[1], out=out),
    }


def best_rate(product: Callable[[], object], shape: Shape) -> float:
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < PATIENCE_SECONDS:
        start = time.perf_counter()
        product()
        times.append(time.perf_counter() - start)
    time.sleep(PAUSE_SECONDS)
    return 2 * shape[0] * shape[1] * shape[2] / min(times) / 1e9


def table_row(benchmark: Benchmark, name: str, rounds: int) -> list[str]:
    shape, ours = benchmark.time(name)
    products = libraries(name, shape)
    theirs = dict.fromkeys(products, 0.0)
    for turn in range(rounds):
        if turn > 0:
            ours = max(ours, benchmark.time(name)[1])
        for library, product in products.items():
            theirs[library] = max(theirs[library], best_rate(product, shape))
    rates = [f"{rate:.0f}" for rate in (ours, *theirs.values())]
    return [name, ", ".join(map(str, shape)), *rates, f"{ours / max(theirs.values()):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the products' names; all by default")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=2)
    parser.add_argument("--program", type=Path, help="the kernels' benchmark, if it is built")
    options = parser.parse_args()
    benchmark = Benchmark(options.program) if options.program else Benchmark.build()
    print("| Product | Rows, columns, depth | tealight | MKL | oneDNN | OpenBLAS | Of the best |")
    print("|---|---|---|---|---|---|---|")
    for name in benchmark.products():
        if not options.names or any(part in name for part in options.names):
            print("|", " | ".join(table_row(benchmark, name, options.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
