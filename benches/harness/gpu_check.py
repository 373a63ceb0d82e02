"""Runs the CUDA tests, and times each workload beside PyTorch on one GPU. Writes one JSON file."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import machine
import pack
import programs
from options import add_workload_options, chosen, prepare_output
from programs import Programs
from runner import TEALIGHT, Record, Runner, run_rounds, summaries, table
from sides import WORKLOADS, Workload, peer_runner

TESTS = (
    "kernels",
    "cuda",
    "gpu",
    "library",
    "transformer",
    "question_answering",
    "language_models",
)
DEVICE = "cuda:0"
STEPS = 40
OUTCOME = re.compile(r"^test (\S+) \.\.\. (ok|FAILED|ignored)(?:, (.*))?$", re.MULTILINE)


def parse() -> argparse.Namespace:
    epilog = "It uses the first card that CUDA_VISIBLE_DEVICES leaves visible."
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__, epilog=epilog)
    add_workload_options(parser)
    parser.add_argument(
        "--precisions", nargs="+", choices=["f32", "f16", "bf16"], default=["f32", "f16"],
        metavar="NAME", help="any of %(choices)s. Default: f32 f16",
    )  # fmt: skip
    parser.add_argument("--only", choices=["tests", "workloads"], help="leave the other part out")
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-check.json"), metavar="FILE",
        help="rewritten after each part. Default: %(default)s",
    )  # fmt: skip
    parser.add_argument(
        "--pack", type=Path, metavar="FILE.tar.gz",
        help="run nothing, but pack the check for a machine without Rust",
    )  # fmt: skip
    return parser.parse_args()


def obtain_programs(options: argparse.Namespace) -> tuple[Programs, Record]:
    if packed := pack.read():
        return packed
    examples = ["gpus", *(workload.program for workload in WORKLOADS.values())]
    built = programs.build(examples, tests=TESTS, cuda=True, release=options.release)
    return built, {
        "commit": machine.commit(),
        "profile": "release" if options.release else "dev",
        "compute_capability": os.environ.get("CUDA_COMPUTE_CAP"),
        "libc": " ".join(platform.libc_ver()),
    }


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=programs.ROOT,
        env=machine.with_cuda_libraries(),
        capture_output=True,
        text=True,
        check=False,
    )


def list_cards(gpus: Path) -> list[str]:
    listing = run(gpus)
    if listing.returncode != 0:
        raise SystemExit(
            f"{listing.stderr}The programs do not start here. They need NVIDIA's driver, the CUDA "
            "libraries that they were built for on LD_LIBRARY_PATH, and as new a C library as "
            "that of the machine that built them"
        )
    if DEVICE not in listing.stdout:
        raise SystemExit((listing.stdout + listing.stderr).strip())
    return listing.stdout.splitlines()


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


def run_tests(program: Path) -> Record:
    """Runs the plain tests, and then each ignored test whose needs this machine meets."""
    # Many tests start a process, and each process's context takes hundreds of MiB of the card.
    runs = [run(program, "--test-threads=4")]
    is_met = needs_met()
    if names := [name for name, _, reason in OUTCOME.findall(runs[0].stdout) if is_met.get(reason)]:
        runs.append(run(program, "--test-threads=4", "--ignored", "--exact", *names))
    found = (match for finished in runs for match in OUTCOME.findall(finished.stdout))
    outcomes = {name: (outcome, reason) for name, outcome, reason in found}
    record: Record = {
        "passed": sum(outcome == "ok" for outcome, _ in outcomes.values()),
        "failed": [name for name, (outcome, _) in outcomes.items() if outcome == "FAILED"],
        "skipped": {name: why for name, (outcome, why) in outcomes.items() if outcome == "ignored"},
    }
    for finished in runs:
        if finished.returncode != 0:
            output = finished.stderr[-5_000:] + finished.stdout[-20_000:]
            error = f"exit status {finished.returncode}\n{output}"
            record["error"] = record.get("error", "") + error
    return record


def summary(*tests: Record) -> str:
    """Counts the outcomes of these test programs, with a line for each reason to skip."""
    reasons = Counter(reason for record in tests for reason in record["skipped"].values())
    passed = sum(record["passed"] for record in tests)
    failed = sum(len(record["failed"]) for record in tests)
    lines = [f"  {count} skipped: {reason}" for reason, count in reasons.most_common()]
    return "\n".join([f"{passed} passed, {failed} failed, {reasons.total()} skipped", *lines])


def runners(built: Programs, workload: Workload, precision: str) -> Iterator[Runner]:
    own = workload.command(built, DEVICE, precision)
    environment = machine.with_cuda_libraries()
    if workload.example == "text_lstm":
        # PyTorch's embedding is on the card, so that is the like-for-like run.
        yield Runner(TEALIGHT, [*own, f"--embedding-device={DEVICE}"], environment)
        yield Runner("tealight, CPU embedding", own, environment)
    else:
        yield Runner(TEALIGHT, own, environment)
    if machine.is_emulated():
        yield replace(peer_runner("torch", workload, "cpu", "f32"), name="torch, on the CPU")
    else:
        yield peer_runner("torch", workload, DEVICE, precision)


def time_workload(
    name: str, precision: str, built: Programs, options: argparse.Namespace
) -> Record:
    workload = replace(WORKLOADS[name], steps=chosen(options.steps, name, STEPS))
    rounds = chosen(options.rounds, name, 2)
    # An emulator can show that every part runs, but not how fast.
    if machine.is_emulated():
        workload, rounds = workload.tiny(), 1
    results = summaries(run_rounds(list(runners(built, workload, precision)), rounds))
    if machine.is_emulated():
        for result in results.values():
            for timing in ("seconds", "seconds_per_step", "seconds_by_round"):
                result.pop(timing, None)
    print(f"{workload}, in {precision}\n{table(results, DEVICE)}", flush=True)
    return (
        {"name": name, "precision": precision}
        | asdict(workload)
        | {"rounds": rounds}
        | {"results": results}
    )


def check(built: Programs, build: Record, options: argparse.Namespace) -> bool:
    report: Record = {
        "finished": False,
        "passed": False,
        "emulated": machine.is_emulated(),
        "build": build,
        "processor": machine.processor(),
        "cards": list_cards(built["gpus"]),
        "driver": machine.output_of(
            "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"
        ),
        "tests": {},
        "workloads": [],
    }
    print(*report["cards"], sep="\n", flush=True)

    def save() -> None:
        options.out.write_text(json.dumps(report, indent=2) + "\n")

    prepare_output(options.out)
    save()
    for name in TESTS if options.only != "workloads" else ():
        tests = report["tests"][name] = run_tests(built[name])
        print(f"tests `{name}`: {summary(tests)}", tests.get("error", ""), flush=True)
        save()
    for name in options.workloads if options.only != "tests" else ():
        for precision in options.precisions:
            report["workloads"].append(time_workload(name, precision, built, options))
            save()

    results = [result for entry in report["workloads"] for result in entry["results"].values()]
    has_passed = not any("error" in part for part in [*report["tests"].values(), *results])
    report |= {"finished": True, "passed": has_passed}
    save()
    if report["tests"]:
        print(f"all tests: {summary(*report['tests'].values())}", flush=True)
    print(f"{'passed' if has_passed else 'FAILED'}: see {options.out}", file=sys.stderr)
    return has_passed


def main() -> int:
    options = parse()
    if options.pack:
        prepare_output(options.pack)
        pack.write(options.pack, *obtain_programs(options))
        return 0
    return int(not check(*obtain_programs(options), options))


if __name__ == "__main__":
    raise SystemExit(main())
