"""Times the examples' synthetic workloads on the CPU, in float32, beside PyTorch and Keras."""

import argparse
import json
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import machine
import programs
from race import (
    PEERS,
    TEALIGHT,
    WORKLOADS,
    Record,
    Runner,
    add_options,
    peer_command,
    prepare_output,
    race,
    table,
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    add_options(parser)
    parser.add_argument(
        "--peers", nargs="+", choices=list(PEERS), default=["torch", "keras"], metavar="NAME",
        help="any of %(choices)s. Default: torch keras",
    )  # fmt: skip
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the figures as JSON")
    options = parser.parse_args()
    for package in sorted({PEERS[peer][0] for peer in options.peers}):
        if find_spec(package) is None:
            parser.error(
                f"this Python has no {package}. Install benches/peers/requirements.txt, name "
                "another Python in $PYTHON, or choose other --peers"
            )
    return options


def main() -> int:
    options = parse()
    if options.out:
        prepare_output(options.out)
    examples = (WORKLOADS[name].example for name in options.workloads)
    built = programs.build(examples, cuda=False, release=options.release)
    figures: Record = {
        "processor": machine.processor(),
        "commit": machine.commit(),
        "workloads": {},
    }
    print(f"{figures['processor']}; memory is the process's peak resident size", flush=True)

    has_failed = False
    for name in options.workloads:
        workload = replace(WORKLOADS[name], steps=options.steps or WORKLOADS[name].steps)
        own: list[str | Path] = [
            built[workload.example],
            "--synthetic",
            # Whole batches, as the peers have.
            f"--micro-batch={workload.batch_size}",
            *workload.flags("cpu", "f32"),
        ]
        runners = [Runner(TEALIGHT, own)] + [
            Runner(peer, peer_command(peer, workload, "cpu", "f32"))
            for peer in dict.fromkeys(options.peers)
            if workload.suits(peer)
        ]
        results = race(runners, options.rounds or 3)
        print(f"\n{workload}\n{table(results, 'cpu')}", flush=True)
        has_failed |= any("error" in result for result in results.values())
        figures["workloads"][name] = asdict(workload) | {"results": results}
        if options.out:
            options.out.write_text(json.dumps(figures, indent=2) + "\n")
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
