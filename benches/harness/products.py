"""Times each matrix product of the built-in models beside MKL, oneDNN and OpenBLAS, interleaved.

The shapes are those of the kernels' benchmark. Prints the median turn of each in GFLOP/s, and the
median ratio within a round to the library against which tealight does worst.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import truediv
from pathlib import Path
from statistics import median

import numpy as np
import torch
from programs import ROOT

TURN_SECONDS = 0.02
FEWEST_ROUNDS = 5
# A library's threads spin for a while after its last product, and would slow the next library.
PAUSE_SECONDS = 0.015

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

    def products(self) -> Iterator[tuple[str, Shape]]:
        for line in subprocess.check_output([self.path, "--list-products"], text=True).splitlines():
            name, rows, columns, depth = line.split("\t")
            yield name, (int(rows), int(columns), int(depth))

    @contextmanager
    def turns(self, name: str) -> Iterator[Callable[[], float]]:
        """Yields a function that times the product for one turn."""
        command, pipe = [str(self.path), "--take-turns", name], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:

            def turn() -> float:
                assert program.stdout is not None
                print(file=program.stdin, flush=True)
                return float(program.stdout.readline())

            yield turn


def libraries(name: str, shape: Shape) -> dict[str, Callable[[], object]]:
    """The product in each library, on operands that are stored as in training."""
    rows, columns, depth = shape
    left = torch.rand(depth, rows).T if "weight gradient" in name else torch.rand(rows, depth)
    right = torch.rand(columns, depth).T if "forward" in name else torch.rand(depth, columns)
    # NumPy asks for huge pages, as tealight does.
    arrays = [np.array(operand.numpy(), order="K") for operand in (left, right)]
    out = np.zeros((rows, columns), np.float32)
    left, right, tensor = map(torch.from_numpy, [*arrays, out])
    # PyTorch calls oneDNN as a linear layer. The change to that layout is not timed.
    inputs, weight = left.contiguous(), right.T.contiguous()
    if "step" in name:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return {
        "MKL": lambda: torch.mm(left, right, out=tensor),
        "oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""),
        "OpenBLAS": lambda: np.matmul(arrays[0], arrays[1], out=out),
    }


def time_turn(product: Callable[[], object], shape: Shape) -> float:
    start, runs = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS:
        product()
        runs += 1
    rate = 2 * prod(shape) * runs / (time.perf_counter() - start) / 1e9
    time.sleep(PAUSE_SECONDS)
    return rate


def table_row(benchmark: Benchmark, name: str, shape: Shape, seconds: float) -> list[str]:
    with benchmark.turns(name) as our_turn:
        products = libraries(name, shape).values()
        turns = [our_turn]
        turns += [partial(time_turn, product, shape) for product in products]
        for warm_up in turns:
            warm_up()
        rounds: list[list[float]] = []
        start = time.perf_counter()
        while len(rounds) < FEWEST_ROUNDS or time.perf_counter() - start < seconds:
            rounds.append([turn() for turn in turns])
    ours, *theirs = zip(*rounds, strict=True)
    ratio = min(median(map(truediv, ours, rates)) for rates in theirs)
    medians = [f"{median(rates):.0f}" for rates in (ours, *theirs)]
    return [name, ", ".join(map(str, shape)), *medians, f"{ratio:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the products' names; all by default")
    parser.add_argument("--seconds", type=float, default=3, help="the least time for a product")
    parser.add_argument("--program", type=Path, help="the kernels' benchmark, if it is built")
    options = parser.parse_args()
    benchmark = Benchmark(options.program) if options.program else Benchmark.build()
    print("| Product | Rows, columns, depth | tealight | MKL | oneDNN | OpenBLAS | Of the best |")
    print("|---|---|---|---|---|---|---|")
    for name, shape in benchmark.products():
        if not options.names or any(part in name for part in options.names):
            print(
                "|", " | ".join(table_row(benchmark, name, shape, options.seconds)), "|", flush=True
            )


if __name__ == "__main__":
    main()
