"""Like for like: a step's time and memory for tealight and each peer, on the same shapes."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chart import Bar, Row, bars
from journal import Journal
from page import TIMES, grid, mebibytes, paragraph, seconds
from programs import Programs
from runner import TEALIGHT, Record, summarise, table
from sides import PEERS, SUBCOMMANDS, WORKLOADS, Workload, cpu_runner, script_runner

PEAK = "peak"
LIBRARIES = {"torch": "PyTorch", "keras": "Keras", "candle": "candle"}
Results = dict[str, dict[str, Record]]
"""By workload and side."""


def key(name: str, precision: str) -> str:
    return f"{name} in {precision}"


def measure_peak(journal: Journal, rounds: int) -> None:
    print("The matrix-product peak", flush=True)
    journal.run(PEAK, {}, [script_runner(PEAK, "peak.py")], rounds)


def measure(
    journal: Journal,
    name: str,
    workload: Workload,
    peers: Sequence[str],
    precision: str,
    built: Programs,
) -> None:
    print(f"{workload}, in {precision}", flush=True)
    sides = [TEALIGHT, *(peer for peer in peers if PEERS[peer].suits(workload, precision))]
    runners = [cpu_runner(side, workload, precision, built) for side in sides]
    sizes = {"vocabulary": workload.vocabulary, "batch_size": workload.batch_size}
    journal.run(key(name, precision), sizes, runners, workload.rounds)
    print(table(journal.results(key(name, precision)), "cpu"), flush=True)


def title(workload: Workload) -> str:
    words = f", {workload.vocabulary:,} words" * (workload.example == "text_lstm")
    return f"`{' '.join(SUBCOMMANDS.get(workload.example, [workload.example]))}`{words}"


def median_and_range(times: Sequence[float]) -> str:
    low, high = (seconds(own).removesuffix(" s") for own in (min(times), max(times)))
    return seconds(statistics.median(times)) + f" ({low} to {high})" * (len(times) > 1)


class Figures:
    """The journal's results for one precision, from as many rounds as every side has had."""

    def __init__(self, journal: Journal, precision: str) -> None:
        self.journal, self.precision = journal, precision
        found = {name: journal.reports(key(name, precision)) for name in WORKLOADS}
        found = {name: own for name, own in found.items() if TEALIGHT in own}
        counts = (len(reports) for own in found.values() for reports in own.values())
        self.rounds = min(counts, default=0)
        self.results: Results = {
            name: {side: summarise(reports[: self.rounds]) for side, reports in own.items()}
            for name, own in found.items()
        }
        # The peak was measured in float32, so it does not apply to other precisions.
        peaks = journal.reports(PEAK).get(PEAK, []) if precision == "f32" else []
        rates = (
            (rate, library) for own in peaks for library, rate in own["flop_per_second"].items()
        )
        self.peak: tuple[float, str] | None = max(rates, default=None)

    def workload(self, name: str) -> Workload:
        return replace(WORKLOADS[name], **self.journal.settings(key(name, self.precision)))

    def cell(self, name: str, side: str) -> str:
        if not (result := self.results[name].get(side)):
            return ""
        times, peak = result["seconds_by_round"], result["peak_bytes"]["cpu"]
        return f"{median_and_range(times)}, {mebibytes(peak)}"

    def share_of_peak(self, name: str) -> list[str]:
        rate = self.workload(name).flop() / self.results[name][TEALIGHT]["seconds_per_step"]
        return [f"{rate / self.peak[0]:.0%}"] if self.peak else []

    def ratios(self, name: str) -> list[str]:
        """The fastest peer, and tealight's speed and memory as ratios to that peer's."""
        results = self.results[name]
        peers = [peer for peer in PEERS if peer in results]
        if not peers:
            return ["", "", ""]
        fastest = min(peers, key=lambda peer: results[peer]["seconds_per_step"])
        own, other = results[TEALIGHT], results[fastest]
        return [
            PEERS[fastest].title,
            f"{other['seconds_per_step'] / own['seconds_per_step']:.2f}{TIMES}",
            f"{own['peak_bytes']['cpu'] / other['peak_bytes']['cpu']:.0%}",
        ]

    def steps(self, name: str) -> str:
        return str(len(self.journal.reports(key(name, self.precision))[TEALIGHT][0]["losses"]))

    def setting(self) -> str:
        versions = {
            f"{LIBRARIES[PEERS[side].library]} {result['version']}"
            for results in self.results.values()
            for side, result in results.items()
            if side in PEERS
        }
        commits = self.journal.commits([key(name, self.precision) for name in self.results])
        text = f"{', '.join([f'tealight at {commits}', *sorted(versions)])}."
        if self.peak:
            rate, library = self.peak
            text += f" The matrix-product peak is {rate / 1e9:.0f} GFLOP/s, by {library}."
        return paragraph(
            f"{text} Rounds of each side: {self.rounds}. A cell has their median time of a step, "
            "their range, and the peak memory."
        )

    def tables(self) -> list[str]:
        if not self.results:
            return []
        titles = {name: title(self.workload(name)) for name in self.results}
        ratios = [
            [own, *self.ratios(name), *self.share_of_peak(name)] for name, own in titles.items()
        ]
        headings = ["Workload", "The fastest peer", "tealight's speed", "tealight's memory"]
        headings += ["Its share of the peak"] * bool(self.peak)

        peers = [peer for peer in PEERS if any(peer in own for own in self.results.values())]
        rows = [
            [own, self.steps(name), *(self.cell(name, side) for side in [TEALIGHT, *peers])]
            for name, own in titles.items()
        ]
        sides = ["", "Steps", TEALIGHT, *(PEERS[peer].title for peer in peers)]
        return [grid(headings, ratios), self.setting(), grid(sides, rows)]

    def draw(self, path: Path) -> None:
        def row(side: str, result: Record) -> Row:
            time, peak = result["seconds_per_step"], result["peak_bytes"]["cpu"]
            name = PEERS[side].title if side in PEERS else side
            return Row(name, (Bar(1 / time, f"{1 / time:.3g}"), Bar(peak, f"{peak / 2**20:,.0f}")))

        groups = {
            title(self.workload(name)).replace("`", ""): [
                row(side, results[side]) for side in [TEALIGHT, *PEERS] if side in results
            ]
            for name, results in self.results.items()
        }
        path.write_text(bars(groups, ("steps in a second", "peak memory, MiB")), encoding="utf-8")


def blocks(journal: Journal, precision: str, chart: Path | None = None) -> list[str]:
    """The page's section. `chart` is where to draw, beside the page."""
    figures = Figures(journal, precision)
    tables = figures.tables()
    if tables and chart:
        figures.draw(chart)
        tables.insert(1, f"![Speed and memory of each side](<{chart.name}>)")
    return tables
