"""Times the workloads on the CPU beside PyTorch, Keras and stock candle, and writes the results
into the manual. Each run is saved when it finishes, so after a stop the same command resumes."""

import argparse
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import programs
import scaling
import speed
import time_to_loss
from journal import Journal
from options import add_workload_options, chosen, positive
from page import Page
from programs import CANDLE_PROGRAM, ROOT, Programs
from runner import TEALIGHT
from sides import PEERS, WORKLOADS, Workload

PARTS = ["speed", "scaling", "text"]
MANUAL = ROOT / "docs/reference/performance.md"
TINY_TEXT_WORDS = 1_500

Work = dict[str, Callable[[Programs], None]]
"""The comparisons in the order in which they run, by their key in the journal."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    add = parser.add_argument
    add(
        "--parts", nargs="*", choices=PARTS, metavar="NAME",
        help="any of %(choices)s; with none, only the page is written. Default: all that can run",
    )  # fmt: skip
    add_workload_options(parser)
    add(
        "--peers", nargs="*", choices=list(PEERS), default=list(PEERS), metavar="NAME",
        help="any of %(choices)s, or none. Default: all",
    )  # fmt: skip
    add(
        "--precision", choices=["f32", "bf16"], default="f32",
        help="bf16 runs only the speed part, against PyTorch's autocast",
    )  # fmt: skip
    add("--text", type=Path, metavar="FILE", help="a text, for the time to Keras's validation loss")
    add(
        "--text-words", type=positive, default=40_000, metavar="N",
        help="how much of its start is used. Default: %(default)s",
    )  # fmt: skip
    add(
        "--text-seconds", type=positive, default=240, metavar="N",
        help="after how long Keras stops at its next validation. Default: %(default)s",
    )  # fmt: skip
    add(
        "--again", nargs="*", choices=[TEALIGHT, *PEERS], metavar="SIDE",
        help="forget what is saved of the chosen parts and workloads: for these sides, or for all",
    )  # fmt: skip
    add("--results", type=Path, metavar="FILE", help="the saved runs. Default: runs/compare.json")
    add("--page", type=Path, metavar="FILE", help="Default: docs/reference/performance.md")
    add(
        "--tiny", action="store_true",
        help="one step on one example, to see that all runs. Writes only into runs/",
    )  # fmt: skip
    options = parser.parse_args()

    possible = ["speed"] if options.precision != "f32" else PARTS[: 3 if options.text else 2]
    options.parts = possible if options.parts is None else options.parts
    if set(options.parts) - set(possible):
        parser.error("the text part needs --text FILE, and bf16 has only the speed part")
    options.peers = list(dict.fromkeys(options.peers))
    libraries = {PEERS[peer].library for peer in options.peers if "speed" in options.parts}
    for package in sorted(
        libraries - {"candle"} | ({"keras"} if "text" in options.parts else set())
    ):
        if find_spec(package) is None:
            parser.error(
                f"this Python has no {package}. Put scripts/with-python before the command, name "
                "another Python in $PYTHON, or choose other --peers and --parts"
            )
    return options


def sized(name: str, options: argparse.Namespace) -> Workload:
    usual = WORKLOADS[name].tiny() if options.tiny else WORKLOADS[name]
    steps, rounds = (
        chosen(options.steps, name, usual.steps),
        chosen(options.rounds, name, usual.rounds),
    )
    return replace(usual, steps=steps, rounds=rounds)


def list_work(journal: Journal, options: argparse.Namespace) -> Work:
    workloads = {name: sized(name, options) for name in options.workloads}
    work: Work = {}
    if "speed" in options.parts:
        rounds = [workload.rounds for workload in workloads.values()]
        if options.precision == "f32" and find_spec("torch"):
            work[speed.PEAK] = lambda _: speed.measure_peak(journal, max(rounds))
        for name, workload in workloads.items():
            work[speed.key(name, options.precision)] = partial(
                speed.measure, journal, name, workload, options.peers, options.precision
            )
    if "scaling" in options.parts:
        for check in scaling.keys(workloads):
            work[check] = partial(scaling.measure, journal, check, workloads[scaling.CHECKS[check]])
    if "text" in options.parts:
        words, budget = options.text_words, options.text_seconds
        lines = time_to_loss.read_lines(options.text, TINY_TEXT_WORDS if options.tiny else words)
        work[time_to_loss.KEY] = partial(
            time_to_loss.measure, journal, options.text.name, lines, 1 if options.tiny else budget
        )
    return work


def build(options: argparse.Namespace) -> Programs:
    examples = ["text_lstm"] * ("text" in options.parts)
    if {"speed", "scaling"} & set(options.parts):
        examples += [WORKLOADS[name].program for name in options.workloads]
    benches = [CANDLE_PROGRAM] * ("speed" in options.parts and "candle" in options.peers)
    if not examples:
        return {}
    return programs.build(examples, benches=benches, cuda=False, release=options.release)


def main() -> int:
    options = parse()
    stem = ROOT / "runs" / ("compare-tiny" if options.tiny else "compare")
    journal = Journal(options.results or stem.with_suffix(".json"))
    if options.tiny and not options.page:
        stem.parent.mkdir(exist_ok=True)
        options.page = shutil.copyfile(MANUAL, stem.with_suffix(".md"))
    path = options.page or MANUAL
    sections: dict[str, Callable[[], list[str]]] = {
        "scaling": lambda: scaling.blocks(journal),
        "text": lambda: time_to_loss.blocks(journal),
    }
    page, work = Page(path, ["speed", "bf16", *sections]), list_work(journal, options)
    built = build(options)
    if options.again is not None:
        journal.forget(work, options.again)

    print(journal.machine, flush=True)
    try:
        for comparison in work.values():
            comparison(built)
    except KeyboardInterrupt:
        print("\nStopped. The same command, without --again, resumes from here")
        return 130
    finally:
        # Each kind of processor has a table and a chart of its own.
        kind = re.sub(r"\W+", "-", journal.machine.lower())
        chart = path.with_name(f"{path.stem}-{kind}.svg")
        page.write_part("speed", journal.machine, speed.blocks(journal, "f32", chart))
        page.write_part("bf16", journal.machine, speed.blocks(journal, "bf16"))
        for name, blocks in sections.items():
            page.write(name, blocks())
    print(f"Wrote {path}{', but some runs failed' * journal.has_failed}")
    return int(journal.has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
