"""What a figure was measured on."""

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from programs import ROOT


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str | None:
    try:
        return subprocess.check_output(
            command, cwd=ROOT, env=environment, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


@cache
def commit() -> str | None:
    """Changes to the manual, which the benchmarks make themselves, do not count as changes."""
    name = output_of("git", "describe", "--always")
    changes = output_of("git", "status", "--porcelain", "--untracked-files=no", "--", ":!docs")
    return name and name + "-dirty" * bool(changes)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} threads"


def instructions() -> str:
    """The widest vectors, and whether there is bfloat16 arithmetic."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    sets = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = next((name for flag, name in sets.items() if flag in flags), "no wide vectors")
    has_bf16 = flags & {"avx512_bf16", "amx_bf16", "bf16"}
    return f"{widest}, {'with' if has_bf16 else 'no'} bf16 instructions"


def is_emulated() -> bool:
    try:
        return hasattr(ctypes.CDLL("libcuda.so.1"), "cuda_emu_stats")
    except OSError:
        return False


def with_cuda_libraries() -> dict[str, str]:
    """An environment that finds cuBLAS and its kin in a toolkit, or else in PyTorch's packages."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64"
    wheels = [folder for site in sys.path for folder in sorted(Path(site).glob("nvidia/*/lib"))]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *map(str, [toolkit, *wheels])]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def for_peers(device: str) -> dict[str, str]:
    """An environment in which compiled code is kept from run to run."""
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tealight-benchmarks"
    defaults = {"TORCHINDUCTOR_CACHE_DIR": str(kept / "inductor"), "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment = defaults | os.environ
    if is_emulated():
        # PyTorch needs more of CUDA's libraries than the emulator has.
        environment.pop("LD_LIBRARY_PATH", None)
    # TensorFlow would take a card unasked.
    return environment | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
