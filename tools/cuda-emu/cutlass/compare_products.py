"""Runs the kernels of products.cu through the driver, and compares them with a plain product.

compare_products.py PRODUCTS.ptx
"""

import ctypes
import os
import random
import re
import struct
import sys
from pathlib import Path
from typing import NamedTuple

DRIVER = ctypes.CDLL("libcuda.so.1")
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
TILE = 64

Matrix = list[list[int]]


class Case(NamedTuple):
    kernel: str
    # For each operand, R if it is row-major and C if it is column-major.
    layouts: str
    sizes: tuple[int, int, int]
    threads: int = 128
    shared_kib: int = 24


# No size of a GEMM fills its tiles, and each is odd unless CUTLASS needs it aligned.
CASES = [
    Case("f16_plain", "RC", (77, 69, 168)),
    Case("bf16_transposed", "CR", (72, 88, 141)),
    Case("f16_mixed_large", "RR", (67, 40, 328), shared_kib=64),
    Case("bf16_mixed_narrow", "CC", (68, 35, 132)),
    *(Case(f"f16_{load}", "RC", (16, 8, 16), 32) for load in ("x1", "x2", "x1_trans", "x2_trans")),
]


class DriverError(Exception):
    pass


def call(name: str, *arguments: object) -> None:
    if status := getattr(DRIVER, name)(*arguments):
        raise DriverError(f"{name} gave {status}")


def upload(data: bytes) -> ctypes.c_uint64:
    address, size = ctypes.c_uint64(), ctypes.c_size_t(len(data))
    call("cuMemAlloc_v2", ctypes.byref(address), size)
    call("cuMemcpyHtoD_v2", address, data, size)
    return address


def encode(matrix: Matrix, layout: str, is_bf16: bool) -> bytes:
    lines = matrix if layout == "R" else zip(*matrix, strict=True)
    values = [value for line in lines for value in line]
    return b"".join(struct.pack("<f" if is_bf16 else "<e", value)[-2:] for value in values)


def wrong_elements(ptx: str, case: Case, opts_in: bool = True) -> int:
    """The operands are small whole numbers, so the product is exact in any order."""
    (m, n, k), numbers = case.sizes, random.Random(case.kernel)
    a, b = ([numbers.choices(range(-9, 10), k=w) for _ in range(h)] for h, w in ((m, k), (k, n)))
    columns = list(zip(*b, strict=True))
    expected = [sum(map(int.__mul__, row, column)) for row in a for column in columns]

    module, function, shared = ctypes.c_void_p(), ctypes.c_void_p(), case.shared_kib * 1024
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(function), module, case.kernel.encode())
    if opts_in:
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
    is_bf16 = case.kernel.startswith("bf16")
    left, right = (upload(encode(x, case.layouts[i], is_bf16)) for i, x in enumerate((a, b)))
    out = upload(b"\xff" * (4 * m * n))
    values = (left, right, out, ctypes.c_int(m), ctypes.c_int(n), ctypes.c_int(k))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    grid = (-(-m // TILE), -(-n // TILE), 1)
    call("cuLaunchKernel", function, *grid, case.threads, 1, 1, shared, None, pointers, None)
    found = (ctypes.c_float * (m * n))()
    call("cuMemcpyDtoH_v2", found, out, ctypes.c_size_t(ctypes.sizeof(found)))
    return sum(x != y for x, y in zip(found, expected, strict=True))


def is_refused(ptx: str, case: Case, opts_in: bool) -> bool:
    try:
        wrong_elements(ptx, case, opts_in)
    except DriverError:
        return True
    return False


def checks_in(order: str, ptx: str) -> dict[str, bool]:
    checks = {f"{case.kernel} is exact": not wrong_elements(ptx, case) for case in CASES}
    first, large = CASES[0], CASES[2]
    checks["64 KiB of shared memory need the opt-in"] = is_refused(ptx, large, False)
    too_large = large._replace(shared_kib=228)
    checks["228 KiB of shared memory are refused"] = is_refused(ptx, too_large, True)
    if order == "lazy":
        hasty = re.sub(r"wait_group (\d)", lambda found: f"wait_group {int(found[1]) + 1}", ptx)
        checks["a wait for one group too few is noticed"] = wrong_elements(hasty, first) > 0
    return checks


def main(ptx: str) -> int:
    context, order = ctypes.c_void_p(), os.environ["CUDA_EMU_ORDER"]
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    if os.environ.get("CUDA_EMU_WRONG_MMA"):
        noticed = all(wrong_elements(ptx, case) for case in CASES)
        checks = {"every product shows a wrong layout": noticed}
    else:
        checks = checks_in(order, ptx)
    for name, holds in checks.items():
        print(f"cutlass, {order}: {name}: {'ok' if holds else 'FAILED'}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).read_text()))
