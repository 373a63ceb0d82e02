"""Times each workload beside PyTorch on one GPU, and runs the CUDA tests. Writes one JSON file."""

import argparse
import json
import math
import os
import platform
import sys
import time
from pathlib import Path

import gpu_parts
import machine
import pack
import programs
from gpu_parts import Part
from gpu_tests import TEST_PROGRAMS
from limited import Deadline, run
from options import add_workload_options, positive, prepare_output
from programs import COMMAND, Programs
from runner import Record
from sides import WORKLOADS

PART_SECONDS = 460
"""With the start and the report, a part stays under eight minutes."""


def parse() -> argparse.Namespace:
    epilog = "It uses the first card that CUDA_VISIBLE_DEVICES leaves visible."
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__, epilog=epilog)
    add_workload_options(parser, release=True)
    parser.add_argument(
        "--precisions", nargs="+", choices=["f16", "bf16", "f32"], default=["f16", "bf16", "f32"],
        metavar="NAME", help="any of %(choices)s. Default: all that the card has",
    )  # fmt: skip
    parser.add_argument("--list", action="store_true", help="print the parts' names, in order")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="PART",
        help="these parts, or groups of them such as `timings`, `timings/f16` and `tests`",
    )  # fmt: skip
    parser.add_argument("--from", dest="first", metavar="PART", help="leave out the earlier parts")
    parser.add_argument(
        "--minutes", type=positive, metavar="N",
        help="stop within this time, and say which part comes next",
    )  # fmt: skip
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-check.json"), metavar="FILE",
        help="rewritten after each part. Default: %(default)s",
    )  # fmt: skip
    parser.add_argument(
        "--pack", type=Path, metavar="FILE.tar.xz",
        help="run nothing, but pack the check for a machine without Rust",
    )  # fmt: skip
    return parser.parse_args()


def choose(parts: dict[str, Part], only: list[str], first: str | None) -> dict[str, Part]:
    def members(group: str, names: list[str]) -> list[str]:
        found = [name for name in names if f"{name}/".startswith(f"{group.rstrip('/')}/")]
        if not found:
            raise SystemExit(f"no chosen part is named {group!r}. `--list` prints the names")
        return found

    wanted = {name for group in only for name in members(group, list(parts))} or set(parts)
    names = [name for name in parts if name in wanted]
    start = names.index(members(first, names)[0]) if first else 0
    return {name: parts[name] for name in names[start:]}


def obtain_programs(options: argparse.Namespace) -> tuple[Programs, Record]:
    if packed := pack.read():
        return packed
    names = [COMMAND, *(workload.program for workload in WORKLOADS.values())]
    built = programs.build(names, tests=TEST_PROGRAMS, cuda=True, release=options.release)
    return built, {
        "commit": machine.commit(),
        "profile": "release" if options.release else "dev",
        "compute_capability": os.environ.get("CUDA_COMPUTE_CAP"),
        "libc": " ".join(platform.libc_ver()),
    }


def list_cards(built: Programs) -> list[str]:
    listing = run([built[COMMAND], "gpus"], 60, machine.with_cuda_libraries())
    if listing.failure:
        raise SystemExit(
            f"{listing.output}The programs do not start here. They need NVIDIA's driver, the CUDA "
            "libraries that they were built for on LD_LIBRARY_PATH, and as new a C library as "
            "that of the machine that built them"
        )
    if gpu_parts.DEVICE not in listing.output:
        raise SystemExit(listing.output.strip())
    return listing.output.splitlines()


def check(parts: dict[str, Part], options: argparse.Namespace) -> bool:
    prepare_output(options.out)
    built, build = obtain_programs(options)
    # Ten seconds are left for stopping.
    end = Deadline(60 * options.minutes - 10 if options.minutes else math.inf)
    report: Record = {
        "passed": False,
        "emulated": machine.is_emulated(),
        "build": build,
        "processor": machine.processor(),
        "cards": list_cards(built),
        "driver": machine.output_of(
            "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"
        ),
        "parts": {},
        "not_run": list(parts),
    }
    print(*report["cards"], sep="\n", flush=True)

    def save() -> None:
        options.out.write_text(json.dumps(report, indent=2) + "\n")

    save()
    for name, part in parts.items():
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        result = part(built, end.or_in(PART_SECONDS * machine.slowness()))
        # A part that `--minutes` cuts short is run again by the next call. The first one would
        # only be cut short again, so it counts as it is.
        if end.has_passed() and report["parts"]:
            break
        report["parts"][name] = result | {"seconds": round(time.monotonic() - start, 1)}
        report["not_run"].remove(name)
        if "skipped_because" in result:
            print(f"skipped: {result['skipped_because']}")
        if "error" in result:
            print(f"FAILED: {result['error']}")
        save()

    failed = [name for name, result in report["parts"].items() if "error" in result]
    report["passed"] = not failed
    save()
    verdict = f"FAILED: {', '.join(failed)}" if failed else "passed"
    print(f"\n{len(report['parts'])} of {len(parts)} parts ran, and {verdict}. See {options.out}")
    if report["not_run"]:
        print(f"To go on, add `--from {report['not_run'][0]}` and choose another `--out`")
    return not failed


def main() -> int:
    options = parse()
    parts = choose(gpu_parts.in_order(options), options.only, options.first)
    if options.list:
        print(*parts, sep="\n")
        return 0
    if options.pack:
        pack.check_name(options.pack)
        prepare_output(options.pack)
        pack.write(options.pack, *obtain_programs(options))
        return 0
    return int(not check(parts, options))


if __name__ == "__main__":
    sys.exit(main())
