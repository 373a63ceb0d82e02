#!/usr/bin/env python3
"""The `nvcc` on PATH under `run`: NVIDIA's compiler, made quicker for candle-kernels only.

That crate's outputs are cached across target directories, and its quantized and
mixture-of-experts inference kernels (most of its build time) become placeholders
that fail by name, unless CUDA_EMU_QUANTIZED=1. Every other call passes through.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(os.environ["CUDA_EMU_HOME"])
REAL = str(HOME / "toolkit/bin/nvcc")
EMPTY_PTX = ".version 7.0\n.target sm_75\n.address_size 64\n"
PLACEHOLDER = """
__attribute__((weak)) void NAME(void) {
    fputs("cuda-emu: NAME was left out of this build; set CUDA_EMU_QUANTIZED=1 "
          "and run `cargo clean -p candle-kernels`\\n", stderr);
    abort();
}"""


def write_placeholder(output: Path) -> int:
    if output.suffix == ".ptx":
        output.write_text(EMPTY_PTX)
        return 0
    names = re.findall(r"pub fn (\w+)", Path("src/ffi.rs").read_text())
    source = "#include <stdio.h>\n#include <stdlib.h>\n"
    source += "".join(PLACEHOLDER.replace("NAME", name) for name in dict.fromkeys(names))
    command = ["gcc", "-xc", "-fPIC", "-c", "-o", str(output), "-"]
    return subprocess.run(command, input=source, text=True).returncode


def compile_cached(args: list[str], destination: str, output: Path) -> int:
    digest = hashlib.sha256(repr([arg for arg in args if arg != destination]).encode())
    digest.update(subprocess.check_output([REAL, "--version"]))
    for flags in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
        digest.update(os.environ.get(flags, "").encode())
    for source in sorted(Path("src").rglob("*.cu*")):
        digest.update(source.read_bytes())
    cached = HOME / "nvcc-cache" / f"{Path(args[-1]).stem}-{digest.hexdigest()[:24]}{output.suffix}"
    if cached.exists():
        shutil.copyfile(cached, output)
        return 0
    status = subprocess.run([REAL, *args]).returncode
    if status == 0:
        cached.parent.mkdir(exist_ok=True)
        shutil.copyfile(output, partial := cached.with_suffix(f".{os.getpid()}"))
        partial.replace(cached)
    return status


def main(args: list[str]) -> int:
    if os.environ.get("CARGO_PKG_NAME") != "candle-kernels" or not {"--ptx", "-c"} & set(args):
        os.execv(REAL, [REAL, *args])
    source = Path(args[-1])
    if "--ptx" in args:
        destination = args[args.index("--output-directory") + 1]
        output = Path(destination) / f"{source.stem}.ptx"
    else:
        destination = args[args.index("-o") + 1]
        output = Path(destination)
    is_quantized = "-c" in args or source.stem == "quantized"
    if is_quantized and os.environ.get("CUDA_EMU_QUANTIZED") != "1":
        return write_placeholder(output)
    return compile_cached(args, destination, output)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
