"""Runs tealight and its peers on one workload, in turns, so that all meet the same noise."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import ROOT

Record = dict[str, Any]

TEALIGHT = "tealight"
PEERS = {
    "torch": ["torch"],
    "torch-compiled": ["torch", "--compile"],
    "keras": ["keras"],
    "keras-xla": ["keras", "--compile"],
}


@dataclass(frozen=True)
class Workload:
    """An example's `--synthetic` run. The peers know it by the example's name."""

    example: str
    vocabulary: int
    batch_size: int
    steps: int

    def __str__(self) -> str:
        return f"{self.example}, vocabulary {self.vocabulary:,}, batch {self.batch_size}"

    def flags(self, device: str, precision: str) -> list[str]:
        sizes = {"vocab": self.vocabulary, "batch-size": self.batch_size, "steps": self.steps}
        flags = sizes | {"device": device, "precision": precision}
        return [f"--{name}={value}" for name, value in flags.items()]

    def suits(self, peer: str) -> bool:
        return PEERS[peer][0] == "torch" or self.example.endswith("lstm")


WORKLOADS = {
    "text_lstm": Workload("text_lstm", 20_000, 64, steps=20),
    "text_lstm_200k": Workload("text_lstm", 200_000, 64, steps=10),
    "seq2seq_lstm": Workload("seq2seq_lstm", 100, 64, steps=20),
    "distilbert_qa": Workload("distilbert_qa", 30_522, 16, steps=4),
}


@dataclass(frozen=True)
class Runner:
    """A command that takes `--report FILE`."""

    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] | None = None

    def run(self) -> Record:
        """The report, or the end of the output under `error`."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.json"
            finished = subprocess.run(
                [*self.command, f"--report={report}"],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            if finished.returncode != 0:
                ending = "\n".join(finished.stdout.splitlines()[-8:])
                return {"error": f"exit status {finished.returncode}\n{ending}"}
            record: Record = json.loads(report.read_text())
            return record


def peer_command(peer: str, workload: Workload, device: str, precision: str) -> list[str | Path]:
    script = ROOT / "benches/peers/measure.py"
    flags = workload.flags(device, precision)
    return [sys.executable, script, *PEERS[peer], workload.example, *flags]


def race(runners: Sequence[Runner], rounds: int) -> dict[str, Record]:
    """Each runner's median time and highest peaks. One that fails drops out with its error."""
    reports: dict[str, list[Record]] = {runner.name: [] for runner in runners}
    for turn in range(rounds):
        # Reversed every other round, so that a machine that slows down favours nobody.
        for runner in runners[:: -1 if turn % 2 else 1]:
            if not any("error" in report for report in reports[runner.name]):
                print(f"  round {turn + 1} of {rounds}: {runner.name}", file=sys.stderr)
                reports[runner.name].append(runner.run())
    return {name: summarise(own) for name, own in reports.items()}


def summarise(reports: Sequence[Record]) -> Record:
    last = reports[-1]
    if "error" in last:
        return last
    seconds = [report["seconds_per_step"] for report in reports]
    details = ("version", "import_bytes", "skipped_updates", "plan", "data_wait_share")
    return {
        "seconds_per_step": statistics.median(seconds),
        "seconds_by_round": seconds,
        "peak_bytes": {
            device: max(report["peak_bytes"][device] for report in reports)
            for device in last["peak_bytes"]
        },
        "first_loss": last["losses"][0],
    } | {name: last[name] for name in details if name in last}


def table(results: Mapping[str, Record], device: str) -> str:
    """The figures for one workload, with tealight's speed and memory as ratios to each peer's."""
    own = results[TEALIGHT]
    line = "  {:24}{:>10}{:>19}{:>10}{:>18}{:>19}".format
    lines = [line("", "s/step", "range", "peak MiB", "tealight's speed", "tealight's memory")]
    for name, result in results.items():
        if "error" in result:
            lines.append(f"  {name} failed: " + result["error"].replace("\n", "\n    "))
            continue
        seconds, peak = result.get("seconds_per_step"), result["peak_bytes"].get(device)
        is_compared = name in PEERS and "error" not in own
        by_round = result.get("seconds_by_round")
        cells = [
            seconds and f"{seconds:.4f}",
            by_round and f"{min(by_round):.4f} to {max(by_round):.4f}",
            peak and f"{peak / 2**20:,.0f}",
            is_compared and seconds and f"{seconds / own['seconds_per_step']:.2f}x",
            is_compared and peak and f"{own['peak_bytes'][device] / peak:.0%}",
        ]
        lines.append(line(name, *(cell or "-" for cell in cells)))
    return "\n".join(lines)


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that every race has."""
    parser.add_argument(
        "--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS), metavar="NAME",
        help="any of %(choices)s. Default: all",
    )  # fmt: skip
    parser.add_argument("--rounds", type=positive, metavar="N", help="runs of each side")
    parser.add_argument("--steps", type=positive, metavar="N", help="steps in each run")
    parser.add_argument("--release", action="store_true", help="build with the release profile")


def prepare_output(path: Path) -> None:
    """Finds out before the work, and not after it, that its result has nowhere to go."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise SystemExit(f"cannot write {path}: {error.strerror}. Choose another file") from None
