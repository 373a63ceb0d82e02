"""This machine's best rate on a large float32 matrix product, for each library that is at hand."""

import argparse
import json
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

SIZE, REPEATS = 2048, 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, required=True, metavar="FILE")
    report = parser.parse_args().report

    matrix, out = torch.randn(SIZE, SIZE), torch.empty(SIZE, SIZE)
    products: dict[str, Callable[[], object]] = {
        "PyTorch": lambda: torch.mm(matrix, matrix, out=out)
    }
    if torch.backends.mkldnn.is_available():
        opaque = matrix.to_mkldnn()
        products["oneDNN"] = lambda: torch.nn.functional.linear(opaque, opaque)
    products["NumPy"] = lambda: matrix.numpy() @ matrix.numpy()
    rates = {
        name: 2 * SIZE**3 / min(timeit.repeat(product, number=1, repeat=REPEATS))
        for name, product in products.items()
    }
    report.write_text(json.dumps({"flop_per_second": rates}) + "\n")


if __name__ == "__main__":
    main()
