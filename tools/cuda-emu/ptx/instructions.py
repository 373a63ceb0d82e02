"""Translates one PTX instruction into one C++ statement."""

import re
from collections.abc import Callable

TYPE = re.compile(r"[usb](8|16|32|64)|b?f16(x2)?|f32|f64|pred")
SPECIAL = {"WARP_SZ": "32u", "%laneid": "(t.index % 32)", "%warpid": "(t.index / 32)"}
SPECIAL |= {"%lanemask_lt": "low_bits(t.index % 32)", "%lanemask_le": "low_bits(t.index % 32 + 1)"}
SPECIAL |= {
    "%lanemask_ge": "~low_bits(t.index % 32)",
    "%lanemask_gt": "~low_bits(t.index % 32 + 1)",
}
SPECIAL |= {"%lanemask_eq": "(1u << t.index % 32)"}
SPECIAL |= {f"%tid.{axis}": f"t.tid.{axis}" for axis in "xyz"}
SPECIAL |= {
    f"%{name}.{axis}": f"b.{name}.{axis}" for name in ("ntid", "ctaid", "nctaid") for axis in "xyz"
}
SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
}
ORDERED = {
    "eq": "==",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
COMPARE = {name: f"{{0}} {sign} {{1}}" for name, sign in ORDERED.items()} | {
    "ne": "{0} < {1} || {0} > {1}",
    "neu": "{0} != {1}",
    "equ": "!({0} < {1} || {0} > {1})",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "{0} == {0} && {1} == {1}",
    "nan": "{0} != {0} || {1} != {1}",
}
FLOAT = {name: f"{{0}} {SIGNS[name]} {{1}}" for name in ("add", "sub", "mul", "div")} | {
    "neg": "-{0}",
    "abs": "__builtin_fabs({0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt({0})",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2f({0})",
    "lg2": "__builtin_log2f({0})",
    "tanh": "__builtin_tanhf({0})",
    "sin": "__builtin_sinf({0})",
    "cos": "__builtin_cosf({0})",
    "copysign": "__builtin_copysign({1}, {0})",
}
TESTS = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0})",
    "normal": "__builtin_isnormal({0})",
}
TESTS |= {"number": "{0} == {0}", "notanumber": "{0} != {0}"}
TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
IGNORED = {"membar", "fence", "prefetch", "prefetchu", "nanosleep"}


class Unsupported(Exception):
    """PTX that the emulator cannot translate."""


def mangle(name: str) -> str:
    return "v_" + name.replace("%", "R").replace("$", "S")


def width(kind: str) -> int:
    return 8 if kind == "pred" else 32 if kind.endswith("x2") else int(kind.lstrip("usbf"))


def is_float(kind: str) -> bool:
    return "f" in kind


def split_operands(text: str) -> list[str]:
    return [
        part.strip() for part in re.findall(r"\s*(\{[^}]*\}|\([^)]*\)|[^,]+)", text) if part.strip()
    ]


class Instruction:
    def __init__(self, opcode: str, operands: str, symbols: dict[str, str]) -> None:
        self.name, *self.flags = opcode.replace("::cta", "").split(".")
        self.kinds = [flag for flag in self.flags if TYPE.fullmatch(flag)]
        self.kind = self.kinds[-1] if self.kinds else ""
        self.args = split_operands(operands)
        self.symbols = symbols

    def flag(self, *names: str) -> str:
        return next((flag for flag in self.flags if flag in names), "")

    def bits(self, operand: str, kind: str = "b64") -> str:
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:])}"
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
            is_double_for_single = operand[1] in "dD" and kind == "f32"
            return (
                f"to_f32(from_f64(0x{operand[2:]}))"
                if is_double_for_single
                else f"0x{operand[2:]}ull"
            )
        if re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", operand):
            return f"to_{kind}({operand})"
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand):
            return f"({operand.rstrip('U')}ull)"
        if match := re.fullmatch(r"(.+?)\s*\+\s*(-?\w+)", operand):
            return f"({self.bits(match[1])} + {self.bits(match[2])})"
        return SPECIAL.get(operand) or self.symbols.get(operand) or mangle(operand)

    def number(self, bits: str, kind: str) -> str:
        if not is_float(kind):
            return f"{'bool' if kind == 'pred' else kind.replace('b', 'u')}({bits})"
        value = f"from_{kind}({bits})"
        return f"ftz({value})" if self.flag("ftz") and kind == "f32" else value

    def value(self, index: int, kind: str = "") -> str:
        kind = kind or self.kind
        return self.number(self.bits(self.args[index], kind), kind)

    def halves(self, shift: int) -> list[str]:
        return [
            self.number(f"{self.bits(arg)} >> {shift}", self.kind[:-2]) for arg in self.args[1:]
        ]

    def rounded(self, value: str, kind: str) -> str:
        if self.flag("satfinite"):
            raise Unsupported
        for step in ("sat", "relu", *(["ftz"] if kind == "f32" else [])):
            value = f"{step}({value})" if self.flag(step) else value
        mode = self.flag("rz", "rm", "rp")
        return f"to_{kind}({value}, '{mode[1]}')" if mode else f"to_{kind}({value})"

    def assign(self, value: str, target: str = "") -> str:
        target = target or self.args[0]
        return f"(void)({value});" if target == "_" else f"{mangle(target)} = {value};"

    def pointer(self, operand: str, size: int) -> str:
        address = self.bits(operand.strip("[] "))
        if self.flag("param", "local"):
            return f"(u8*)({address})"
        return f"{'shared' if self.flag('shared') else 'global'}_at(b, {address}, {size})"

    def translate(self) -> str:
        if self.name in IGNORED:
            return ";"
        handler: Callable[[], str] | None = getattr(self, f"do_{self.name}", None)
        return handler() if handler else self.floating() if is_float(self.kind) else self.integer()

    def floating(self) -> str:
        if self.flag("xorsign") or (self.name in ("min", "max") and len(self.args) > 3):
            raise Unsupported
        if self.kind.endswith("x2"):
            low, high = (self.float_result(self.halves(shift), self.kind[:-2]) for shift in (0, 16))
            return self.assign(f"{low} | u32({high}) << 16")
        return self.assign(
            self.float_result([self.value(i) for i in range(1, len(self.args))], self.kind)
        )

    def float_result(self, values: list[str], kind: str) -> str:
        is_wide = width(kind) == 16 or self.flag("rz", "rm", "rp")
        if is_wide:
            values = [
                f"({'long double' if kind == 'f64' else 'double'}){value}" for value in values
            ]
        fused = (
            "{0} * {1} + {2}"
            if is_wide
            else f"__builtin_fma{'f' * (kind == 'f32')}({{0}}, {{1}}, {{2}})"
        )
        formula = fused if self.name in ("fma", "mad") else FLOAT.get(self.name)
        if formula is None:
            raise Unsupported
        return self.rounded(
            (formula.replace("(", "_nan(") if self.flag("NaN") else formula).format(*values), kind
        )

    def integer(self) -> str:
        if not self.kind or self.flag("sat", "relu", "f4e", "b4e", "rc8", "rc16", "ecl", "ecr"):
            raise Unsupported
        name, size = self.name, width(self.kind)
        x, y, z, w = ([self.value(i) for i in range(1, len(self.args))] + [""] * 4)[:4]
        if name in ("add", "sub", "mul", "mad", "addc", "subc", "madc"):
            return self.sum_of_products(x, y, size)
        if name in ("and", "or", "xor"):
            return self.assign(f"{x} {SIGNS[name]} {y}")
        if name in ("div", "rem"):
            by_minus_one = (
                f"{y} == -1 ? {'-' + x if name == 'div' else 0} : " if self.kind[0] == "s" else ""
            )
            return self.assign(f"{by_minus_one}{y} ? {x} {SIGNS[name]} {y} : -1")
        count = self.value(len(self.args) - 1, "u32")
        funnel = f"({count} & 31)" if self.flag("wrap") else f"min({count}, 32u)"
        top = f"({x} < 0 ? ~{x} : {x})"
        funnel_shift = f"<< {funnel} >> 32" if self.flag("l") else f">> {funnel}"
        zeros = f"__builtin_clzll({top})"
        top_bit = f"{zeros} - {64 - size}" if self.flag("shiftamt") else f"63 - {zeros}"
        mul24_shift = 16 if self.flag("hi") else 0
        formulas = {
            "not": f"!{x}" if self.kind == "pred" else f"~{x}",
            "cnot": f"!{x}",
            "neg": f"-{x}",
            "abs": f"{x} < 0 ? -{x} : {x}",
            "min": f"min({x}, {y})",
            "max": f"max({x}, {y})",
            "shl": f"shift_left({x}, {count})",
            "shr": f"shift_right({x}, {count})",
            "shf": f"(u64({y}) << 32 | {x}) {funnel_shift}",
            "popc": f"__builtin_popcountll({x})",
            "clz": f"{x} ? __builtin_clzll({x}) - {64 - size} : {size}",
            "bfind": f"!{top} ? -1 : {top_bit}",
            "brev": f"reverse_bits({x}, {size})",
            "bfe": f"extract_bits({x}, {y}, {z})",
            "bfi": f"insert_bits({x}, {y}, {z}, {w})",
            "prmt": f"permute({x}, {y}, {z})",
            "lop3": f"lop3({x}, {y}, {z}, {w})",
            "sad": f"max({x}, {y}) - min({x}, {y}) + {z}",
            "mul24": f"s64(extract_bits({x}, 0, 24)) * extract_bits({y}, 0, 24) >> {mul24_shift}",
            "dp4a": f"dot_bytes<{self.kinds[0][0]}8, {self.kind[0]}8>({x}, {y}) + {z}",
        }
        if name not in formulas:
            raise Unsupported
        return self.assign(formulas[name])

    def sum_of_products(self, x: str, y: str, size: int) -> str:
        if self.name.startswith("m"):
            wide = f"{self.kind[0]}{2 * max(size, 16)}"
            x = f"({wide}({x}) * {y}{f' >> {size}' if self.flag('hi') else ''})"
            y = self.bits(self.args[3]) if len(self.args) > 3 else "0"
        sign = "-" if self.name.startswith("sub") else "+"
        carry = f" {sign} carry" if self.name.endswith("c") else ""
        if not self.flag("cc"):
            return self.assign(f"{x} {sign} {y}{carry}")
        total = f"u128 sum = u128(u{size}({x})) {sign} u{size}({y}){carry};"
        return f"{{ {total} carry = sum >> {size} != 0; {self.assign('sum')} }}"

    def do_mov(self) -> str:
        target, source = self.args
        packed = next((arg for arg in self.args if arg.startswith("{")), None)
        if packed is None:
            return self.assign(self.bits(source, self.kind))
        parts = split_operands(packed[1:-1])
        size = width(self.kind) // len(parts)
        if packed is target:
            return " ".join(
                self.assign(f"u{size}({self.bits(source)} >> {i * size})", p)
                for i, p in enumerate(parts)
            )
        return self.assign(
            " | ".join(f"u64(u{size}({self.bits(p)})) << {i * size}" for i, p in enumerate(parts))
        )

    def do_ld(self) -> str:
        targets = split_operands(self.args[0].strip("{}"))
        cell = self.kind if self.kind[0] == "s" else f"u{width(self.kind)}"
        moves = " ".join(self.assign(f"p[{i}]", target) for i, target in enumerate(targets))
        pointer = self.pointer(self.args[1], len(targets) * width(self.kind) // 8)
        return f"{{ auto p = ({cell}*){pointer}; {moves} }}"

    do_ldu = do_ld

    def do_st(self) -> str:
        sources, size = split_operands(self.args[1].strip("{}")), width(self.kind)
        moves = " ".join(
            f"p[{i}] = {self.bits(source, self.kind)};" for i, source in enumerate(sources)
        )
        pointer = self.pointer(self.args[0], len(sources) * size // 8)
        return f"{{ auto p = (u{size}*){pointer}; {moves} }}"

    def do_cvta(self) -> str:
        address = self.bits(self.args[1])
        if self.flag("global", "const"):
            return self.assign(address)
        base = "u64(b.shared)" if self.flag("shared") else "0"
        return self.assign(
            f"({address} & ~RAW) - {base}" if self.flag("to") else f"({address} + {base}) | RAW"
        )

    def do_cvt(self) -> str:
        if len(self.kinds) != 2 or self.flag("pack"):
            raise Unsupported
        to, source = self.kinds
        if to.endswith("x2"):
            high, low = (self.rounded(self.value(i), to[:-2]) for i in (1, 2))
            return self.assign(f"{low} | u32({high}) << 16")
        value = self.value(1)
        if mode := self.flag(*TO_INTEGER):
            value = f"__builtin_{TO_INTEGER[mode]}({value})"
        if is_float(to):
            is_exact_first = not is_float(source) and self.flag("rz", "rm", "rp")
            return self.assign(
                self.rounded(f"(long double){value}" if is_exact_first else value, to)
            )
        if is_float(source):
            return self.assign(f"saturate<{to}>({value})")
        return self.assign(
            f"saturate<{to}>(s128({value}))" if self.flag("sat") else f"{to}({value})"
        )

    def comparisons(self) -> list[str]:
        """Returns a result for each half of a packed type, or else one and its complement."""
        test = COMPARE[self.flag(*COMPARE)]
        if self.kind.endswith("x2"):
            results = [f"({test.format(*self.halves(shift))})" for shift in (0, 16)]
        else:
            result = f"({test.format(self.value(1), self.value(2))})"
            results = [result, f"!{result}"]
        if join := self.flag("and", "or", "xor"):
            return [f"({result} {SIGNS[join]} {self.value(3, 'pred')})" for result in results]
        return results

    def do_setp(self) -> str:
        pairs = zip(self.comparisons(), self.args[0].split("|"), strict=False)
        return " ".join(self.assign(result, target.strip()) for result, target in pairs)

    def do_set(self) -> str:
        to, (first, second) = self.kinds[0], self.comparisons()
        true = f"to_{to.removesuffix('x2')}(1.f)" if is_float(to) else "~0u"
        if self.kind.endswith("x2"):
            return self.assign(
                f"({first} ? u16({true}) : 0) | u32({second} ? u16({true}) : 0) << 16"
            )
        return self.assign(f"{first} ? {true} : 0")

    def do_selp(self) -> str:
        yes, no = (self.bits(arg, self.kind) for arg in self.args[1:3])
        return self.assign(f"{self.value(3, 'pred')} ? {yes} : {no}")

    def do_testp(self) -> str:
        return self.assign(TESTS[self.flags[0]].format(self.value(1)))

    def do_atom(self) -> str:
        if self.flag("v2", "v4", "v8"):
            raise Unsupported
        operation = self.flag("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
        new, size = self.bits(self.args[2], self.kind), width(self.kind)
        if self.kind.endswith("x2"):
            half = self.kind[:-2]
            low, high = (
                f"to_{half}(from_{half}(old >> {n}) + from_{half}({new} >> {n}))" for n in (0, 16)
            )
            result = f"{low} | u32({high}) << 16"
        else:
            x, y = self.number("old", self.kind), self.value(2)
            result = {
                "exch": y,
                "cas": f"{x} == {y} ? {self.bits(self.args[-1])} : {x}",
                "min": f"min({x}, {y})",
                "max": f"max({x}, {y})",
                "inc": f"{x} >= {y} ? 0 : {x} + 1",
                "dec": f"!{x} || {x} > {y} ? {y} : {x} - 1",
            }.get(operation) or f"{x} {SIGNS[operation]} {y}"
            result = f"to_{self.kind}({result})" if is_float(self.kind) else result
        cell = f"auto p = (u{size}*){self.pointer(self.args[1], size // 8)};"
        return f"{{ {cell} auto old = *p; *p = {result}; {self.assign('old')} }}"

    def do_red(self) -> str:
        self.args.insert(0, "_")
        return self.do_atom()

    def do_bar(self) -> str:
        if self.flag("warp"):
            return f"b.exchange({self.bits(self.args[0])}, 0);"
        if self.flag("sync") and len(self.args) == 1:
            return "b.barrier(false);"
        if not self.flag("red") or len(self.args) != 3:
            raise Unsupported
        result = {"popc": "v.yes", "and": "v.yes == v.all", "or": "v.yes > 0"}[
            self.flag("popc", "and", "or")
        ]
        return f"{{ Votes v = b.barrier({self.value(2, 'pred')}); {self.assign(result)} }}"

    do_barrier = do_bar

    def do_shfl(self) -> str:
        target, _, flag = self.args[0].partition("|")
        operands = ", ".join(self.bits(arg, "f32") for arg in self.args[1:])
        result = self.assign(
            f"shuffle(t, '{self.flag('up', 'down', 'bfly', 'idx')[0]}', {operands}, valid)", target
        )
        return f"{{ bool valid; {result} {self.assign('valid', flag or '_')} }}"

    def across_lanes(self, kind: str, result: str) -> str:
        exchange = f"auto lanes = b.exchange({self.bits(self.args[2])}, {self.value(1, kind)});"
        return f"{{ {exchange} {self.assign(result)} }}"

    def do_vote(self) -> str:
        yes, no = "lanes_with(lanes, 1)", "lanes_with(lanes, 0)"
        results = {"ballot": yes, "any": yes, "all": f"!{no}", "uni": f"!{yes} || !{no}"}
        return self.across_lanes("pred", results[self.flag(*results)])

    def do_match(self) -> str:
        if not self.flag("any") or self.kind != "b32":
            raise Unsupported
        return self.across_lanes("u32", f"lanes_with(lanes, {self.value(1)})")

    def do_redux(self) -> str:
        operation = self.flag("add", "min", "max", "and", "or", "xor")
        result = f"x {SIGNS[operation]} y" if operation in SIGNS else f"{operation}(x, y)"
        combine = f"[](auto x, auto y) {{ return {result}; }}"
        return self.across_lanes(
            "u32", f"reduce_lanes<{self.kind.replace('b', 'u')}>(lanes, {combine})"
        )

    def as_warp(self, name: str, sources: list[str], first_result: int) -> str:
        targets = split_operands(self.args[0].strip("{}"))
        values = ", ".join(f"u32({self.bits(source, 'f32')})" for source in sources)
        results = " ".join(self.assign(f"r[{first_result + i}]", t) for i, t in enumerate(targets))
        return (
            f"{{ static WarpInstruction own{{WarpInstruction::{name}, {len(targets)}}}; "
            f"u32 r[{max(len(sources), len(targets))}] = {{{values}}}; "
            f"b.as_warp(&own, r); {results} }}"
        )

    def do_mma(self) -> str:
        shape = ".".join(self.flags)
        match = re.fullmatch(r"sync\.aligned\.m16n8k16\.row\.col\.f32\.(b?f16)\.\1\.f32", shape)
        if match is None:
            raise Unsupported
        sources = [name for arg in self.args[1:] for name in split_operands(arg[1:-1])]
        return self.as_warp(f"MMA_{match[1].upper()}", sources, 6)

    def do_ldmatrix(self) -> str:
        if not (self.flag("m8n8") and self.flag("shared") and self.kind == "b16"):
            raise Unsupported
        name = "LDMATRIX_TRANS" if self.flag("trans") else "LDMATRIX"
        return self.as_warp(name, [self.args[1].strip("[] ")], 0)

    def do_cp(self) -> str:
        if self.flags == ["async", "commit_group"]:
            return "b.commit_copies();"
        if self.flags == ["async", "wait_group"]:
            return f"b.wait_for_copies({self.bits(self.args[0])});"
        if self.flags == ["async", "wait_all"]:
            return "b.commit_copies(); b.wait_for_copies(0);"
        if not self.flag("ca", "cg") or self.flag("L2::cache_hint"):
            raise Unsupported
        to, source, size, *rest = (self.bits(arg.strip("[] ")) for arg in self.args)
        # The last operand is the bytes to read, or a predicate that says to read none.
        read = rest[0] if rest else size
        read = f"__is_same(decltype({read}), bool) ? !{read} * {size} : {read}"
        return f"copy_async(b, {to}, {source}, {size}, {read});"

    def do_bra(self) -> str:
        return f"goto {mangle(self.args[0])};"

    def do_call(self) -> str:
        (function,) = (arg for arg in self.args if not arg.startswith("("))
        buffers = [
            name for arg in self.args if arg.startswith("(") for name in split_operands(arg[1:-1])
        ]
        return f"call_{function.replace('$', 'S')}({', '.join(['t', *map(mangle, buffers)])});"

    def do_ret(self) -> str:
        return "return;"

    do_exit = do_ret

    def do_trap(self) -> str:
        return 'b.fault("trap");'
