"""Describes the machine that a figure is measured on."""

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
    """The commit, with `-dirty` after changes outside docs/, where the benchmarks write."""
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


def slowness() -> int:
    """What time limits are multiplied by."""
    return 10 if is_emulated() else 1


class Card(NamedTuple):
    capability: tuple[int, int]
    total_bytes: int


def cards() -> list[Card]:
    """Asks the driver for the visible cards. This creates no context, so it takes no memory."""
    major_attribute, minor_attribute = 75, 76
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))

    def card(ordinal: int) -> Card:
        major, minor, total_bytes = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        driver.cuDeviceGetAttribute(ctypes.byref(major), major_attribute, ordinal)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), minor_attribute, ordinal)
        driver.cuDeviceTotalMem_v2(ctypes.byref(total_bytes), ordinal)
        return Card((major.value, minor.value), total_bytes.value)

    return [card(ordinal) for ordinal in range(count.value)]


def toolkit() -> Path:
    return Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def with_cuda_libraries() -> dict[str, str]:
    """An environment that finds CUDA's libraries in a toolkit, or else in PyTorch's packages."""
    wheels = [folder for site in sys.path for folder in sorted(Path(site).glob("nvidia/*/lib"))]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *map(str, [toolkit() / "lib64", *wheels])]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def for_peers(device: str) -> dict[str, str]:
    """An environment in which compiled code is kept from run to run."""
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tealight-benchmarks"
    defaults = {"TORCHINDUCTOR_CACHE_DIR": str(kept / "inductor"), "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment = defaults | os.environ
    if is_emulated():
        # PyTorch needs more of CUDA's libraries than the emulator has.
        environment.pop("LD_LIBRARY_PATH", None)
    # TensorFlow takes any card that it can see.
    return environment | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
