"""Runs tealight and its peers on one workload, interleaved, so that noise affects all alike."""

import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import limited

Record = dict[str, Any]
Reports = dict[str, list[Record]]
"""Each runner's report of each round."""

TEALIGHT = "tealight"
NO_DEADLINE = limited.Deadline(math.inf)


@dataclass(frozen=True)
class Runner:
    """A command that takes `--report FILE`."""

    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] | None = None
    deadline: limited.Deadline = NO_DEADLINE

    def with_flags(self, name: str, *flags: str) -> "Runner":
        return replace(self, name=name, command=[*self.command, *flags])

    def run(self) -> Record:
        """The report, or the end of the output under `error`, with the process's `seconds`."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.json"
            # An empty scan cache, so that every run does the same work.
            environment = {**(self.environment or os.environ), "TEALIGHT_CACHE": folder}
            start = time.perf_counter()
            command = [*self.command, f"--report={report}"]
            finished = limited.run(command, self.deadline.seconds_left(), environment)
            seconds = time.perf_counter() - start
            if finished.failure:
                return {"error": finished.error(lines=8)}
            record: Record = json.loads(report.read_text())
            return record | {"seconds": seconds}


def run_rounds(
    runners: Sequence[Runner],
    rounds: int,
    earlier: Reports | None = None,
    save: Callable[[], None] = lambda: None,
) -> Reports:
    """Each runner's report of each round. A runner that fails is not run again.

    The rounds in `earlier` are not run again. `save` is called after each new round is added.
    """
    reports = {} if earlier is None else earlier
    for turn in range(rounds):
        # Reversed every other round, so that a machine that slows down favours nobody.
        for runner in runners[:: -1 if turn % 2 else 1]:
            own = reports.get(runner.name, [])
            if len(own) <= turn and not any("error" in report for report in own):
                print(f"  round {turn + 1} of {rounds}: {runner.name}", file=sys.stderr)
                reports[runner.name] = [*own, runner.run()]
                save()
    return reports


def summaries(reports: Reports) -> dict[str, Record]:
    """Each runner's median time and highest peaks, or its error."""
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
        "seconds": statistics.median(report["seconds"] for report in reports),
        "peak_bytes": {
            device: max(report["peak_bytes"][device] for report in reports)
            for device in last["peak_bytes"]
        },
        "first_loss": last["losses"][0],
    } | {name: last[name] for name in details if name in last}


def table(results: Mapping[str, Record], device: str) -> str:
    """The figures for one workload, with tealight's speed and memory as ratios to each peer's."""
    own = results.get(TEALIGHT, {})
    line = "  {:24}{:>10}{:>19}{:>10}{:>18}{:>19}".format
    lines = [line("", "s/step", "range", "peak MiB", "tealight's speed", "tealight's memory")]
    for name, result in results.items():
        if "error" in result:
            lines.append(f"  {name} failed: " + result["error"].replace("\n", "\n    "))
            continue
        seconds, peak = result.get("seconds_per_step"), result["peak_bytes"].get(device)
        is_compared = not name.startswith(TEALIGHT) and device in own.get("peak_bytes", {})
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
