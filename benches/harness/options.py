"""The command-line options that the benchmarks share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sides import WORKLOADS

Count = tuple[str, int]
"""A number for the workload of this name, or for all if the name is empty."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def count(text: str) -> Count:
    name, _, number = text.rpartition("=")
    if name and name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(WORKLOADS)}")
    return name, positive(number)


def chosen(counts: Sequence[Count], workload: str, default: int) -> int:
    by_name = dict(counts)
    return by_name.get(workload, by_name.get("", default))


def add_workload_options(parser: argparse.ArgumentParser, *, release: bool = False) -> None:
    parser.add_argument(
        "--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS), metavar="NAME",
        help="any of %(choices)s. Default: all",
    )  # fmt: skip
    for flag, meaning in [("--rounds", "runs of each side"), ("--steps", "steps in each run")]:
        parser.add_argument(
            flag, nargs="+", type=count, default=[], metavar="[NAME=]N",
            help=f"{meaning}, for all workloads or for one",
        )  # fmt: skip
    parser.add_argument(
        "--release", action=argparse.BooleanOptionalAction, default=release,
        help=f"build with the release profile. Default: {'on' if release else 'off'}",
    )  # fmt: skip


def prepare_output(path: Path) -> None:
    """Exits if `path` cannot be written. Call it before the measurements, which take long."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise SystemExit(f"cannot write {path}: {error.strerror}. Choose another file") from None
