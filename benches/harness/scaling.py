"""How tealight's cost grows with threads, the vocabulary, the length and the data."""

import random
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from journal import Journal
from page import TIMES, grid, mebibytes, paragraph, seconds
from programs import Programs
from runner import TEALIGHT, Runner
from sides import WORKLOADS, Workload, cpu_runner

BEFORE, AFTER = f"{TEALIGHT}, before", f"{TEALIGHT}, after"
CONTEXT_WORDS = 20
LINES, LINE_WORDS, TEXT_VOCABULARY = 50_000, 10, 2_000
# One thread would take minutes over a Transformer's whole batch.
SHARE_OF_BATCH = 8
CHECKS = {
    **{f"threads of {name}": name for name in WORKLOADS},
    **dict.fromkeys(["vocabulary", "length", "data"], "text_lstm"),
}
"""Each check's key in the journal, and its workload."""


class Change(NamedTuple):
    title: str
    before: Runner
    after: Runner
    arithmetic: float
    """By what factor a step's time should change."""


def write_text(path: Path, lines: int) -> Path:
    """Random lines, in which a block repeats so that the vocabulary does not grow."""
    draw, words = random.Random(0), [f"w{number}" for number in range(TEXT_VOCABULARY)]
    block = [" ".join(draw.choices(words, k=LINE_WORDS)) + "\n" for _ in range(min(lines, 5_000))]
    with path.open("w") as file:
        file.writelines(block[line % len(block)] for line in range(lines))
    return path


def change(check: str, workload: Workload, built: Programs, folder: Path) -> Change:
    def runner(name: str, workload: Workload, *flags: str) -> Runner:
        return cpu_runner(TEALIGHT, workload, "f32", built).with_flags(name, *flags)

    words = workload.vocabulary
    if check == "vocabulary":
        wider = replace(workload, vocabulary=10 * words)
        title = f"`text_lstm`, {words:,} to {10 * words:,} words"
        growth = wider.flop() / workload.flop()
        return Change(title, runner(BEFORE, workload), runner(AFTER, wider), growth)
    if check == "length":
        longer = 10 * CONTEXT_WORDS
        title = f"`text_lstm`, {CONTEXT_WORDS} to {longer} words in a line"
        after = runner(AFTER, replace(workload, steps=min(workload.steps, 5)), f"--length={longer}")
        growth = workload.flop(longer) / workload.flop(CONTEXT_WORDS)
        return Change(title, runner(BEFORE, workload), after, growth)
    if check == "data":
        lines = LINES * workload.batch_size // WORKLOADS["text_lstm"].batch_size
        flags = [*workload.flags("cpu", "f32"), "--validation=0", "--data"]
        before, after = (
            Runner(name, [built["text_lstm"], *flags, write_text(folder / name, count)])
            for name, count in [(BEFORE, lines), (AFTER, 10 * lines)]
        )
        return Change(f"`text_lstm`, {lines:,} to {10 * lines:,} lines of text", before, after, 1)
    if not workload.is_recurrent:
        workload = replace(workload, batch_size=max(workload.batch_size // SHARE_OF_BATCH, 1))
    size = f"{words:,} words" if workload.example == "text_lstm" else f"batch {workload.batch_size}"
    title = f"`{workload.example}`, {size}, one thread to two"
    before, after = runner(BEFORE, workload, "--threads=1"), runner(AFTER, workload, "--threads=2")
    return Change(title, before, after, 1 / 2)


def keys(workloads: Mapping[str, Workload]) -> list[str]:
    return [check for check, name in CHECKS.items() if name in workloads]


def measure(journal: Journal, check: str, workload: Workload, built: Programs) -> None:
    with tempfile.TemporaryDirectory() as folder:
        title, before, after, arithmetic = change(check, workload, built, Path(folder))
        print(title.replace("`", ""), flush=True)
        settings = {"title": title, "arithmetic": arithmetic}
        journal.run(check, settings, [before, after], workload.rounds)
    for cells in rows(journal, check):
        print("  " + "; ".join(filter(None, cells[1:])), flush=True)


def factor(growth: float) -> str:
    return f"{1 / growth:.2f}{TIMES} as fast" if growth < 0.9 else f"{growth:.2f}{TIMES}"


def rows(journal: Journal, check: str) -> Iterator[list[str]]:
    results = journal.results(check)
    if BEFORE not in results or AFTER not in results:
        return
    settings = journal.settings(check)

    def times(figure: str) -> list[str]:
        before, after = results[BEFORE][figure], results[AFTER][figure]
        return [f"{seconds(before)} to {seconds(after)}", factor(after / before)]

    memory = " to ".join(mebibytes(results[side]["peak_bytes"]["cpu"]) for side in (BEFORE, AFTER))
    yield [settings["title"], *times("seconds_per_step"), factor(settings["arithmetic"]), memory]
    if check == "data":
        title = "The same, the whole process with its scan"
        yield [title, *times("seconds"), f"At most 10{TIMES}", ""]


def blocks(journal: Journal) -> list[str]:
    table = [cells for check in CHECKS for cells in rows(journal, check)]
    headings = ["Change", "Time of a step", "Measured", "The arithmetic says", "Peak memory"]
    setting = paragraph(f"{journal.machine}. tealight at {journal.commits(CHECKS)}.")
    return [grid(headings, table), setting] if table else []
