"""What a figure was measured on."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

from programs import ROOT


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str | None:
    try:
        return subprocess.check_output(
            command, cwd=ROOT, env=environment, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def commit() -> str | None:
    return output_of("git", "describe", "--always", "--dirty")


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} threads"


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


def without_emulator() -> dict[str, str]:
    """An environment for PyTorch, which needs more of CUDA's libraries than the emulator has."""
    return {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
