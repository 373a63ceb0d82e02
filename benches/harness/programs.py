"""Builds the examples, the command, tests and benchmarks with cargo."""

import json
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CANDLE_PROGRAM = "candle_peer"
CANDLE = ("core", "nn")
COMMAND = "tealight"

Programs = dict[str, Path]
"""Executables, by the name of their cargo target."""


def build(
    names: Iterable[str],
    *,
    tests: Iterable[str] = (),
    benches: Collection[str] = (),
    cuda: bool,
    release: bool,
) -> Programs:
    command = ["cargo", "build", "--message-format=json-render-diagnostics"]
    command += [
        f"--{'bin' if name == COMMAND else 'example'}={name}" for name in sorted(set(names))
    ]
    command += [f"--test={name}" for name in tests]
    command += [f"--bench={name}" for name in benches]
    command += ["--features=cuda"] * cuda + ["--release"] * release
    if CANDLE_PROGRAM in benches:
        # The workspace leaves candle unoptimised, which would be unfair to it as a peer.
        command += [f"--config=profile.dev.package.candle-{part}.opt-level=2" for part in CANDLE]
    try:
        built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    except FileNotFoundError:
        advice = ", or bring a pack made by `scripts/gpu-check --pack`" * cuda
        raise SystemExit(f"cargo is not on PATH. Install Rust{advice}") from None
    except subprocess.CalledProcessError:
        raise SystemExit("the build failed, for the reason that cargo gives above") from None
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    return {
        message["target"]["name"]: Path(message["executable"])
        for message in messages
        if message.get("executable")
    }
