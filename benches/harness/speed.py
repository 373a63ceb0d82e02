"""Like for like: a step's time and memory for tealight and each peer, on the same shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from chart import Bar, Row, bars
from journal import Journal
from page import TIMES, grid, mebibytes, paragraph, seconds
from programs import Programs
from runner import TEALIGHT, Record, table
from sides import PEERS, WORKLOADS, Workload, cpu_runner, script_runner

PEAK = "peak"
LIBRARIES = {"torch": "PyTorch", "keras": "Keras", "candle": "candle"}
Results = dict[str, dict[str, Record]]
"""By workload and side."""


def key(name: str, precision: str) -> str:
    return f"{name} in {precision}"


def measure_peak(journal: Journal) -> None:
    print("The matrix-product peak", flush=True)
    journal.run(PEAK, {}, [script_runner(PEAK, "peak.py")], rounds=1)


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
    return f"`{workload.example}`{words}"


def span(numbers: Iterable[int]) -> str:
    low, *rest = sorted(set(numbers))
    return f"{low} to {rest[-1]}" if rest else str(low)


class Figures:
    """The journal's results for one precision."""

    def __init__(self, journal: Journal, precision: str) -> None:
        self.journal, self.precision = journal, precision
        found = {name: journal.results(key(name, precision)) for name in WORKLOADS}
        self.results: Results = {name: own for name, own in found.items() if TEALIGHT in own}
        # The peak was measured in float32, so it does not apply to other precisions.
        peaks = journal.reports(PEAK).get(PEAK, []) if precision == "f32" else []
        self.rates: dict[str, float] = peaks[-1]["flop_per_second"] if peaks else {}

    def workload(self, name: str) -> Workload:
        return replace(WORKLOADS[name], **self.journal.settings(key(name, self.precision)))

    def cell(self, name: str, side: str) -> str:
        if not (result := self.results[name].get(side)):
            return ""
        parts = [seconds(result["seconds_per_step"]), mebibytes(result["peak_bytes"]["cpu"])]
        if self.rates:
            rate = self.workload(name).flop() / result["seconds_per_step"]
            parts.insert(1, f"{rate / max(self.rates.values()):.0%}")
        return ", ".join(parts)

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

    def runs(self, name: str) -> str:
        by_side = self.journal.reports(key(name, self.precision)).values()
        steps = (len(report["losses"]) for reports in by_side for report in reports)
        return f"{span(map(len, by_side))}; {span(steps)}"

    def setting(self) -> str:
        versions = {
            f"{LIBRARIES[PEERS[side].library]} {result['version']}"
            for results in self.results.values()
            for side, result in results.items()
            if side in PEERS
        }
        commits = self.journal.commits([key(name, self.precision) for name in self.results])
        text = (
            f"{self.journal.machine}. {', '.join([f'tealight at {commits}', *sorted(versions)])}."
        )
        if not self.rates:
            return paragraph(f"{text} A cell has the time of a step, and the peak memory.")
        best = max(self.rates, key=self.rates.__getitem__)
        return paragraph(
            f"{text} The matrix-product peak is {self.rates[best] / 1e9:.0f} GFLOP/s, by {best}. A "
            "cell has the time of a step, its share of that peak, and the peak memory."
        )

    def tables(self) -> list[str]:
        if not self.results:
            return []
        titles = [title(self.workload(name)) for name in self.results]
        rows = [[TEALIGHT, *(self.cell(name, TEALIGHT) for name in self.results)]]
        rows += [
            [peer.title, *(self.cell(name, side) for name in self.results)]
            for side, peer in PEERS.items()
            if any(side in results for results in self.results.values())
        ]
        rows.append(["Rounds; steps in each", *map(self.runs, self.results)])
        ratios = [[own, *self.ratios(name)] for own, name in zip(titles, self.results, strict=True)]
        headings = ["Workload", "The fastest peer", "tealight's speed", "tealight's memory"]
        return [grid(headings, ratios), self.setting(), grid(["", *titles], rows)]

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
