"""The parts of the GPU check. A part's record has an `error` if it failed."""

import argparse
import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial

import machine
from gpu_tests import TEST_PROGRAMS, run_tests
from limited import Deadline, run
from options import chosen
from programs import COMMAND, Programs
from runner import TEALIGHT, Record, Reports, Runner, run_rounds, summaries, table
from sides import WORKLOADS, Workload, peer_runner

Part = Callable[[Programs, Deadline], Record]

DEVICE = "cuda:0"
STEPS, ROUNDS = 40, 2
CAPABILITIES = {"f32": (0, 0), "f16": (7, 0), "bf16": (8, 0)}
BUDGETED = ("distilbert_qa", "lm_finetune", "image_classifier")
SANITIZERS = ("memcheck", "racecheck", "synccheck")


def in_order(options: argparse.Namespace) -> dict[str, Part]:
    """Timings come first, since only a real card can give them."""
    parts: dict[str, Part] = {}
    for precision in options.precisions:
        for name in options.workloads:
            steps, rounds = chosen(options.steps, name, STEPS), chosen(options.rounds, name, ROUNDS)
            workload = replace(WORKLOADS[name], steps=steps, rounds=rounds)
            parts[f"timings/{precision}/{name}"] = partial(time_workload, workload, precision)
    parts["check"] = partial(self_check, [])
    for name in BUDGETED:
        if name in options.workloads:
            parts[f"budgets/{name}"] = partial(halve_memory, replace(WORKLOADS[name], steps=3))
    for name in TEST_PROGRAMS:
        parts[f"tests/{name}"] = partial(test_program, name)
    parts["tests/four_billion"] = partial(test_program, "cuda", four_billion=True)
    for tool in SANITIZERS:
        parts[f"sanitizer/{tool}"] = partial(sanitize, tool)
    return parts


def own_runner(built: Programs, workload: Workload, precision: str) -> Runner:
    command = workload.command(built, DEVICE, precision)
    return Runner(TEALIGHT, command, machine.with_cuda_libraries())


def runners(built: Programs, workload: Workload, precision: str) -> Iterator[Runner]:
    own = own_runner(built, workload, precision)
    if workload.example == "text_lstm":
        # PyTorch's embedding is on the card, so that is the like-for-like run.
        yield own.with_flags(TEALIGHT, f"--embedding-device={DEVICE}")
        yield own.with_flags(f"{TEALIGHT}, CPU embedding")
    else:
        yield own
    if machine.is_emulated():
        yield replace(peer_runner("torch", workload, "cpu", "f32"), name="torch, on the CPU")
    else:
        yield from (
            peer_runner(p, workload, DEVICE, precision) for p in ("torch", "torch-compiled")
        )


def time_workload(
    workload: Workload, precision: str, built: Programs, deadline: Deadline
) -> Record:
    """A peer that fails, as PyTorch does without a compiler, is recorded but fails no part."""
    if machine.cards()[0].capability < CAPABILITIES[precision]:
        return {"skipped_because": f"the card has no {precision}"}
    # An emulator can show that every part runs, but not how fast.
    if machine.is_emulated():
        workload = workload.tiny()
    sides = [replace(side, deadline=deadline) for side in runners(built, workload, precision)]
    reports: Reports = {}
    for rounds in range(1, workload.rounds + 1):
        before = deadline.seconds_left()
        run_rounds(sides, rounds, reports)
        # Compiling can take so long that another round would not fit.
        if deadline.seconds_left() < before / 2:
            break
    results = summaries(reports)
    if machine.is_emulated():
        for result in results.values():
            for timing in ("seconds", "seconds_per_step", "seconds_by_round"):
                result.pop(timing, None)
    print(f"{workload}, in {precision}\n{table(results, DEVICE)}")
    failed = [name for name, result in results.items() if TEALIGHT in name and "error" in result]
    record = asdict(workload) | {"precision": precision, "rounds": rounds, "results": results}
    return record | ({"error": f"{failed[0]} did not finish"} if failed else {})


def halve_memory(workload: Workload, built: Programs, deadline: Deadline) -> Record:
    """Trains in half of the card's memory that the workload takes when it is left alone."""
    workload = replace(workload.tiny(), steps=2) if machine.is_emulated() else workload
    runner = replace(own_runner(built, workload, "f32"), deadline=deadline)
    free = runner.run()
    if "error" in free:
        return free
    budget_mib = free["peak_bytes"][DEVICE] // 2 >> 20
    limited = runner.with_flags(TEALIGHT, f"--gpu-memory={budget_mib}MiB").run()
    if "error" in limited:
        return limited

    peak_mib = limited["peak_bytes"][DEVICE] / 2**20
    print(f"{workload}: {peak_mib:.0f} MiB in a budget of {budget_mib}")
    figures = ["losses", "peak_bytes", "plan"] + ["seconds_per_step"] * (not machine.is_emulated())
    record: Record = {
        name: {figure: report[figure] for figure in figures}
        for name, report in [("without_budget", free), ("with_budget", limited)]
    }
    losses = zip(free["losses"], limited["losses"], strict=True)
    if not all(math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-4) for a, b in losses):
        record["error"] = f"the losses are {limited['losses']}, and not {free['losses']}"
    if peak_mib > budget_mib:
        record["error"] = "the peak is over the budget"
    return record | {"budget_bytes": budget_mib << 20}


def test_program(
    name: str, built: Programs, deadline: Deadline, *, four_billion: bool = False
) -> Record:
    return run_tests(built[name], deadline, four_billion=four_billion)


def self_check(wrapper: list[str], built: Programs, deadline: Deadline) -> Record:
    command = [*wrapper, str(built[COMMAND]), "gpus", "--check", f"--device={DEVICE}"]
    finished = run(command, deadline.seconds_left(), machine.with_cuda_libraries())
    lines = finished.output.splitlines()[-200:]
    print(*lines, sep="\n")
    return {"output": lines} | ({"error": finished.failure} if finished.failure else {})


def sanitize(tool: str, built: Programs, deadline: Deadline) -> Record:
    """Runs every kernel under one of NVIDIA's tools."""
    folders = [os.environ.get("PATH", ""), str(machine.toolkit() / "bin")]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if sanitizer is None or machine.is_emulated():
        return {"skipped_because": "it needs compute-sanitizer and a real card"}
    # A query that finds work unfinished, or an allocation that is retried, is no fault.
    flags = [f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    # In tealight's pool, one buffer would stand for many tensors.
    return self_check(["env", "TEALIGHT_CUDA_POOL=0", sanitizer, *flags], built, deadline)
