"""Packs the GPU check with prebuilt programs, for a machine without Rust or a network."""

import json
import lzma
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from programs import ROOT, Programs
from runner import Record

MAX_BYTES = 40 * 2**20
COMPRESSION = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**26}]
"""The programs hold much the same code, which only a window of several programs can find."""
SOURCES = (
    "scripts/gpu-check",
    "benches/harness/*.py",
    "benches/peers/*.py",
    "examples/data/*",
    "tests/fixtures/**/*",
    "LICENSE-*",
)
PROGRAMS, BUILD = Path("programs"), Path("build.json")


def check_name(path: Path) -> None:
    if not path.name.endswith(".tar.xz"):
        raise SystemExit(f"a pack is compressed by xz. Name it NAME.tar.xz, and not {path.name}")


def write(path: Path, programs: Programs, build: Record) -> None:
    """Lays the files out as the repository does, inside one folder named `gpu-check`."""
    if shutil.which("strip") is None:
        raise SystemExit("packing needs `strip`. Install binutils")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "gpu-check"
        (folder / PROGRAMS).mkdir(parents=True)
        (folder / BUILD).write_text(json.dumps(build) + "\n")
        for name, program in programs.items():
            subprocess.run(["strip", "-o", folder / PROGRAMS / name, program], check=True)
            # Generated code names its file under `target` in panic messages, which is harmless.
            build_path = re.escape(bytes(ROOT)) + b"(?!/target/)"
            if re.search(build_path, (folder / PROGRAMS / name).read_bytes()):
                raise SystemExit(
                    f"`{name}` holds the path {ROOT}, which the other machine lacks. "
                    'Use a relative path in place of `env!("CARGO_MANIFEST_DIR")`'
                )
        for source in (source for pattern in SOURCES for source in ROOT.glob(pattern)):
            if source.is_dir():
                continue
            copy = folder / source.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
        with (
            lzma.open(path, "wb", filters=COMPRESSION) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            archive.add(folder, folder.name)

    size = path.stat().st_size
    print(f"{path}: {size / 2**20:.1f} MiB")
    if size > MAX_BYTES:
        raise SystemExit(f"a pack should be under {MAX_BYTES >> 20} MiB, and this one is not")
    print(f"On the GPU machine: tar xf {path.name} && gpu-check/scripts/gpu-check")


def read() -> tuple[Programs, Record] | None:
    """The programs and how they were built, if this script is running from a pack."""
    if not (ROOT / BUILD).is_file():
        return None
    programs = {program.name: program for program in (ROOT / PROGRAMS).iterdir()}
    return programs, json.loads((ROOT / BUILD).read_text())
