"""Compiles one kernel or variable of a PTX module into a shared library.

translate.py MODULE.ptx KERNEL OUT.so
"""

import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from instructions import Instruction, Unsupported, mangle, split_operands, width

HEADER = re.compile(r"\.(entry|func)\s*(\([^)]*\))?\s*([\w$]+)\s*(\([^)]*\))?([^{;]*)\{")
MODULE_VARIABLE = re.compile(r"^(?:\.\w+\s+)?\.(?:global|const|shared)\s[^;]*;", re.M)
VARIABLE = re.compile(r"\.([usbf]\d+)\s+(?:\.ptr\s[^,]*?\.align\s+\d+\s+)?([\w$]+)((?:\[\d*\])*)")
PIECE = re.compile(r"\s*([{}]|[\w$]+:(?!:)|[^;]+;)")
STATEMENT = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*);", re.S)
FLAGS = (
    "-std=c++20 -O1 -w -fPIC -shared -fwrapv -fno-strict-aliasing -fno-math-errno "
    "-ffp-contract=off -march=native"
)


@dataclass
class Variable:
    name: str
    kind: str
    size: int
    align: int

    @staticmethod
    def parse(text: str) -> "Variable":
        match = VARIABLE.search(text)
        if match is None:
            raise Unsupported(text)
        kind, name, lengths = match.groups()
        cell = width(kind) // 8
        align = re.search(r"\.align\s+(\d+)", text[: match.start()])
        count = math.prod(int(n or 0) for n in re.findall(r"\[(\d*)\]", lengths))
        return Variable(name, kind, cell * count, int(align[1]) if align else cell)


class Translation:
    """The C++ for a kernel, and for the functions and variables that the kernel uses."""

    def __init__(self, ptx: str, kernel: str) -> None:
        self.ptx = re.sub(r"//[^\n]*|^\s*\.(loc|file)\s[^\n]*", "", ptx, flags=re.M)
        self.headers = {match[3]: match for match in HEADER.finditer(self.ptx)}
        self.variables = {
            Variable.parse(text).name: text for text in MODULE_VARIABLE.findall(self.ptx)
        }
        self.symbols: dict[str, str] = {}
        self.declarations: list[str] = []
        self.functions: dict[str, str] = {}
        self.shared_size = 0
        self.params: list[tuple[int, int]] = []
        self.globals: list[str] = []
        self.kernel = kernel
        if kernel in self.variables:
            self.add_variable(self.variables[kernel])
        else:
            self.add_function(kernel)

    def body(self, name: str) -> str:
        start, depth = self.headers[name].end() - 1, 0
        for brace in re.compile(r"[{}]").finditer(self.ptx, start):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return self.ptx[start : brace.end()]
        raise Unsupported(f"the end of {name}")

    def add_function(self, name: str) -> None:
        self.functions[name] = ""
        body = self.body(name)
        for word in dict.fromkeys(re.findall(r"[\w$]+", body)):
            if word in self.variables and word not in self.symbols:
                self.add_variable(self.variables[word])
            elif word in self.headers and word not in self.functions:
                self.add_function(word)
        lists = (self.headers[name][group] or "()" for group in (2, 4))
        params = [Variable.parse(text) for group in lists for text in split_operands(group[1:-1])]
        arguments = ["const Thread& t"]
        for param in params:
            if name == self.kernel:
                offset = (
                    -(-sum(self.params[-1] if self.params else ()) // param.align) * param.align
                )
                self.params.append((offset, param.size))
                self.symbols[param.name] = f"u64(b.params + {offset})"
            else:
                arguments.append(f"u8* {mangle(param.name)}")
                self.symbols[param.name] = f"u64({mangle(param.name)})"
        signature = f"static void call_{name.replace('$', 'S')}({', '.join(arguments)})"
        self.declarations.append(signature + ";")
        tables = dict(re.findall(r"([\w$]+):\s*\.branchtargets([^;]*);", body))
        lines = (self.piece(text, tables) for text in PIECE.findall(body))
        self.functions[name] = (
            signature + " { const Block& b = *t.block; bool carry;\n" + "\n".join(lines) + "}"
        )

    def add_variable(self, text: str) -> None:
        variable = Variable.parse(text)
        if ".shared" in text and variable.size == 0:
            self.symbols[variable.name] = "DYNAMIC_SHARED"
        elif ".shared" in text:
            offset = -(-self.shared_size // variable.align) * variable.align
            self.symbols[variable.name] = f"{offset}u"
            self.shared_size = offset + variable.size
        else:
            size, reader = width(variable.kind), Instruction("", "", {})
            values = [
                reader.bits(v, variable.kind)
                for v in split_operands(text.partition("=")[2].strip(" {};"))
            ]
            array = f"{mangle(variable.name)}[{variable.size * 8 // size}]"
            self.declarations.append(
                f"static u{size} {array} = {{{', '.join(f'u{size}({v})' for v in values)}}};"
            )
            self.symbols[variable.name] = f"b.variables[{len(self.globals)}]"
            self.globals.append(f'{{"{variable.name}", {variable.size}, {mangle(variable.name)}}}')

    def declare(self, text: str) -> str:
        if match := re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*);", text, re.S):
            names = []
            for name in split_operands(match[2]):
                stem, _, count = name.rstrip(">").partition("<")
                names += [f"{stem}{i}" for i in range(int(count))] if count else [name]
            cell = "bool" if match[1] == "pred" else f"u{width(match[1])}"
            return f"{cell} {', '.join(map(mangle, names))};"
        if text.startswith(".shared"):
            self.add_variable(text)
        elif text.startswith((".local", ".param")):
            variable = Variable.parse(text)
            self.symbols[variable.name] = f"u64({mangle(variable.name)})"
            return f"alignas(16) u8 {mangle(variable.name)}[{variable.size}];"
        elif not text.startswith((".pragma", ".branchtargets")):
            raise Unsupported(text)
        return ""

    def piece(self, text: str, tables: dict[str, str]) -> str:
        if text in "{}":
            return text
        if text.endswith(":"):
            return f"{mangle(text[:-1])}:;"
        if text.startswith("."):
            return self.declare(text)
        match = STATEMENT.fullmatch(text)
        if match is None:
            raise Unsupported(text)
        guard, opcode, operands = match.groups()
        instruction = Instruction(opcode, operands, self.symbols)
        try:
            if instruction.name == "brx":
                labels = split_operands(tables[instruction.args[1]])
                cases = " ".join(
                    f"case {i}: goto {mangle(label)};" for i, label in enumerate(labels)
                )
                code = f"switch ({instruction.bits(instruction.args[0])}) {{ {cases} }}"
            else:
                code = instruction.translate()
        except (Unsupported, KeyError, IndexError, ValueError) as error:
            raise Unsupported(" ".join(text.split())) from error
        return f"if ({instruction.bits(guard)}) {{ {code} }}" if guard else code

    def source(self, module: Path) -> str:
        code = "\n".join(self.functions.values())
        cooperates = bool(re.search(r"b\.(barrier|exchange|as_warp)|(shuffle|copy_async)\(", code))
        run, registers = (
            (f"call_{self.kernel}", registers_used(module, self.ptx, self.kernel))
            if code
            else ("0", 0)
        )
        bound = code and re.search(r"\.(?:maxntid|reqntid)([\d,\s]+)", self.headers[self.kernel][5])
        max_threads = math.prod(map(int, bound[1].split(","))) if bound else 1024
        params = ", ".join(f"{{{offset}, {size}}}" for offset, size in [*self.params, (0, 0)])
        facts = f"{int(cooperates)}, DYNAMIC_SHARED, {max_threads}, {registers}, {len(self.params)}"
        return "\n".join(
            [
                '#include "prelude.h"',
                f"constexpr u32 DYNAMIC_SHARED = {-(-self.shared_size // 16) * 16};",
                *self.declarations,
                code,
                f"static const u32 PARAMS[][2] = {{{params}}};",
                f"static const Variable VARIABLES[] = {{{', '.join([*self.globals, '{}'])}}};",
                f'extern "C" const Kernel kernel = {{{run}, {facts}, PARAMS, VARIABLES}};',
            ]
        )


def registers_used(module: Path, ptx: str, kernel: str) -> int:
    """Asks NVIDIA's assembler, which also rejects any PTX that a real driver would reject."""
    target = re.findall(r"\.target\s+(\w+)", ptx)[0]
    if re.fullmatch(r"sm_([56]\d|7[02])", target):  # from CUDA 12, and too old for this assembler
        target = "sm_75"
    ptxas = Path(os.environ["CUDA_EMU_HOME"]) / "toolkit/bin/ptxas"
    command = [str(ptxas), "-v", f"-arch={target}", "-e", kernel, "-o", os.devnull, str(module)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return int(re.findall(r"Used (\d+) registers", done.stderr + done.stdout)[0])


def main(module: Path, kernel: str, output: Path) -> None:
    try:
        source = Translation(module.read_text(), kernel).source(module)
    except Unsupported as error:
        sys.exit(f"cuda-emu: {kernel}: cannot emulate `{error}`")
    partial = output.with_suffix(f".{os.getpid()}")
    command = [
        "g++",
        *FLAGS.split(),
        "-I",
        str(Path(__file__).parent),
        "-xc++",
        "-",
        "-o",
        str(partial),
    ]
    if subprocess.run(command, input=source, text=True).returncode:
        sys.exit(f"cuda-emu: {kernel}: its translation does not compile")
    partial.replace(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
