"""Runs test programs on a card, each test in a process of its own and under a time limit."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import machine
from limited import Deadline, run
from programs import ROOT
from runner import Record

TEST_PROGRAMS = (
    "kernels",
    "cuda",
    "gpu",
    "transformer",
    "vision",
    "language_models",
    "question_answering",
    "library",
)
FOUR_BILLION = "four_billion"
"""In the name of the test that needs most of a card, and so runs alone."""
TEST_SECONDS = 120
TESTS_AT_ONCE = 4
"""Each process's context takes hundreds of MiB of the card, and many tests start another."""


class Outcome(NamedTuple):
    error: str | None = None
    skipped_because: str | None = None


def needs_met() -> dict[str, bool]:
    """Maps the reasons that CUDA tests give in `#[ignore]` to whether they can run here."""
    cards, is_emulated = machine.cards(), machine.is_emulated()
    return {
        "needs the emulator": is_emulated,
        # Under the emulator, these tests create the cards that they need.
        "needs 2 cards": is_emulated or len(cards) >= 2,
        "needs compute capability 7.0": cards[0].capability >= (7, 0),
        "needs compute capability 8.0": cards[0].capability >= (8, 0),
        "needs 9 GiB on the card": cards[0].total_bytes >= 9 * 2**30,
    }


def run_test(program: Path, name: str, is_met: dict[str, bool], deadline: Deadline) -> Outcome:
    """Runs an ignored test too, if this machine meets its needs."""
    environment = machine.with_cuda_libraries()
    limit = deadline.or_in(TEST_SECONDS * machine.slowness())
    command = [str(program), "--exact", name]
    # The tests find their fixtures from the root.
    finished = run(command, limit.seconds_left(), environment, ROOT)
    if ignored := re.search(r"^test .* \.\.\. ignored(?:, (.*))?$", finished.output, re.MULTILINE):
        if not is_met.get(ignored[1]):
            return Outcome(skipped_because=ignored[1] or "ignored")
        finished = run([*command, "--ignored"], limit.seconds_left(), environment, ROOT)
    return Outcome(error=finished.failure and finished.error(lines=40))


def run_tests(program: Path, deadline: Deadline, *, four_billion: bool = False) -> Record:
    listing = run([program, "--list"], deadline.seconds_left(), machine.with_cuda_libraries())
    names = re.findall(r"^(\S+): test$", listing.output, re.MULTILINE)
    names = [name for name in names if (FOUR_BILLION in name) == four_billion]
    if not names:
        return {"error": f"it lists no test: {listing.error(lines=8)}"}

    is_met = needs_met()
    with ThreadPoolExecutor(TESTS_AT_ONCE) as pool:
        outcomes = pool.map(lambda name: run_test(program, name, is_met, deadline), names)
        by_name = dict(zip(names, outcomes, strict=True))
    failed = {name: error for name, (error, _) in by_name.items() if error}
    skipped = {name: reason for name, (_, reason) in by_name.items() if reason}
    passed = len(names) - len(failed) - len(skipped)

    for name, error in failed.items():
        print(f"{name}: " + error.replace("\n", "\n    "))
    print(f"{passed} passed, {len(failed)} failed, {len(skipped)} skipped")
    for reason, count in Counter(skipped.values()).most_common():
        print(f"  {count} skipped: {reason}")
    record: Record = {"passed": passed, "failed": failed, "skipped": skipped}
    return record | ({"error": f"{len(failed)} of {len(names)} tests"} if failed else {})
