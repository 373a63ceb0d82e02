"""Makes tests/fixtures/pytorch/ops: PyTorch's values and gradients of single ops, on hard inputs.

Each group of ops is one file, with one line for each sample. tests/library/ops/pytorch.rs runs
tealight's ops of the same names.
"""

import json
import math
from collections.abc import Callable, Sequence
from math import inf, nan
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

FOLDER = Path(__file__).parent.parent / "tests/fixtures/pytorch/ops"

# Each op's name, with its function and its samples. A sample is a list of inputs.
Ops = dict[str, tuple[Callable[..., Tensor], list[list[Tensor]]]]


def floats(*values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def ids(*values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.int64)


def counting(*shape: int) -> Tensor:
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


def each(samples: list[list[Tensor]], functions: dict[str, Callable[..., Tensor]]) -> Ops:
    return {name: (function, samples) for name, function in functions.items()}


def stored(tensor: Tensor) -> dict[str, object]:
    """Numbers are text, because JSON has no NaN. Booleans become a mask of floats."""
    is_ids = tensor.dtype == torch.int64
    values = (tensor if is_ids else tensor.float()).detach().flatten().numpy()
    text = " ".join(str(value).removesuffix(".0") for value in values)
    return {"shape": list(tensor.shape), "ids" if is_ids else "floats": text}


def outcome(name: str, function: Callable[..., Tensor], sample: Sequence[Tensor]) -> str:
    inputs = [own.clone().requires_grad_(own.is_floating_point()) for own in sample]
    output = function(*inputs)
    if output.requires_grad:
        weights = counting(*output.shape) % 7 * 0.5 - 1.25
        torch.autograd.backward((output * weights).sum())
    case = {
        "op": name,
        "inputs": [stored(own) for own in sample],
        "output": stored(output),
        "gradients": [None if own.grad is None else stored(own.grad) for own in inputs],
    }
    return json.dumps(case, separators=(",", ":"))


def functions() -> Ops:
    special = floats(-inf, -30, -2.5, -1.5, -1, -0.5, 0, 0.3, 0.5, 1, 1.5, 2.5, 9, 12345, inf, nan)
    return each(
        [[special], [floats(1e-10, -3e-9)], [counting(0, 3)]],
        {
            "sin": torch.sin,
            "cos": torch.cos,
            "tan": torch.tan,
            "square": torch.square,
            "rsqrt": torch.rsqrt,
            "reciprocal": torch.reciprocal,
            "sign": torch.sign,
            "floor": torch.floor,
            "ceil": torch.ceil,
            "round": torch.round,
            "erf": torch.erf,
            "log1p": torch.log1p,
            "expm1": torch.expm1,
            "log2": torch.log2,
            "log_sigmoid": functional.logsigmoid,
            "elu": lambda x: functional.elu(x, 0.5),
            "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
            "clamp": lambda x: x.clamp(-0.5, 0.5),
            "clamp with crossed bounds": lambda x: x.clamp(1, -1),
            "clamp_min": lambda x: x.clamp_min(0),
            "clamp_max": lambda x: x.clamp_max(0),
            "pow of a number": lambda x: x.pow(3),
            "operators with numbers": lambda x: (1 - x * 2) / 3 + 0.5,
            "a number over a tensor": lambda x: 2 / -(x - 4),
            "isnan": torch.isnan,
            "isinf": torch.isinf,
            "isfinite": torch.isfinite,
            "logical_not": torch.logical_not,
            "gt a number": lambda x: x > 0.3,
        },
    )


def pairs() -> Ops:
    special = floats(-inf, -2, 0, 0.5, 2, inf, nan)
    samples = [[special[:, None], special], [counting(0, 1), special]]
    # Without a broadcast, so that one NaN does not hide a whole row's gradients.
    samples.append([own.flatten() for own in torch.meshgrid(special, special, indexing="ij")])
    large = [ids([2**24], [2**24 + 1], [0]), ids(2**24 + 1, 0, 7)]
    comparisons = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]
    mask = floats([1, 0, 0, 1], [0, 0, 1, 1])
    bad = floats(nan, inf, -inf, 2)
    return (
        each(samples, {"maximum": torch.maximum, "minimum": torch.minimum, "pow": torch.pow})
        | each([*samples[:2], large], {name: getattr(torch, name) for name in comparisons})
        | each(
            [[mask, bad, counting(2, 1)], [mask, counting(4), bad], [mask[:0], bad, bad]],
            {"where_cond": lambda m, a, b: torch.where(m > 0.5, a, b)},
        )
        | each(
            [[bad.expand(2, 4), mask], [counting(3, 2, 4), mask[0]]],
            {"masked_fill": lambda x, m: x.masked_fill(m > 0.5, -inf)},
        )
        | each(
            [[ids([5, 0, 2**24 + 1], [1, 2, 3]), ids(1, 0, 3)], [ids(), ids()]],
            {
                "operators on ids": lambda a, b: (a + b) * 2 - b + 1,
                "ids over a number": lambda a, _: a / 4.0,
                "where_cond of ids": lambda a, b: torch.where(b != 0, a, 9),
                "masked_fill of ids": lambda a, b: a.masked_fill(b == 0, 2**32 - 1),
                "maximum of ids": torch.maximum,
            },
        )
    )


def shapes() -> Ops:
    cube = counting(2, 3, 4)
    special = floats([[nan, inf], [-inf, nan], [1, 2]])
    samples = [[cube], [cube.long() + 2**24], [special], [counting(0, 3, 2)], [counting(2, 3, 0)]]
    return (
        each(
            samples,
            {
                "permute": lambda x: x.permute(2, 0, 1),
                "transpose": lambda x: x.transpose(0, 1),
                "narrow": lambda x: x.narrow(1, 1, 2),
                "squeeze": lambda x: x.narrow(1, 1, 1).squeeze(1).squeeze(1),
                "flip": lambda x: x.flip(1),
                "repeat": lambda x: x.repeat(2, 1, 1, 2),
                "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
                "pad": lambda x: functional.pad(x, (0, 0, 2, 1), value=7),
                "stack": lambda x: torch.stack([x, x.flip(1)], 2),
                "split": lambda x: torch.cat(x.split(2, 1)[::-1], 1),
                "split_with_sizes": lambda x: torch.cat(x.split([1, 0, 2], 1)[::-1], 1),
                "chunk": lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
                "unbind": lambda x: x.unbind(1)[2],
                "tril": lambda x: x.tril(-1),
                "triu": lambda x: x.triu(1),
                "zeros_like": torch.zeros_like,
                "ones_like": torch.ones_like,
                "full_like": lambda x: torch.full_like(x, 3),
            },
        )
        | each([[ids([2, 0], [1, 2])], [ids()]], {"float": Tensor.float})
        | each([[floats(0, -0.9, 2.9, 3e9)], [floats()]], {"long": Tensor.long})
        | each([[ids([2, 0], [1, 2])]], {"one_hot": lambda x: functional.one_hot(x, 4).float()})
        | each(
            [[]],
            {
                "arange": lambda: torch.arange(2, 7),
                "arange_step": lambda: torch.arange(1, -0.6, -0.25),
                "linspace": lambda: torch.linspace(1e-4, 0.02, 7),
                "linspace of one": lambda: torch.linspace(3, 5, 1),
                "eye": lambda: torch.eye(3),
                "zeros": lambda: torch.zeros(2, 0),
                "ones": lambda: torch.ones(2, 3),
            },
        )
    )


def losses() -> Ops:
    errors = [[floats(0, 0.5, -0.5, 0.25, 3), floats(0, 0, 0, 0.5, -1)], [floats(), floats()]]
    errors.append([floats(inf, 1), floats(0, 0.75)])
    one, other = floats([3, 4], [0, 0], [1, -2], [2, 1]), floats([4, 3], [1, 2], [-1, 2], [2, 2])
    vectors = [[one, other], [one, other[:1]], [one[:0], other[:0]]]
    targets = floats([0.25, 0.75], [0, 1])
    return (
        each(
            errors,
            {
                "l1": lambda x, y: functional.l1_loss(x, y, reduction="sum"),
                "huber": lambda x, y: functional.huber_loss(x, y, reduction="sum", delta=0.5),
            },
        )
        | each(
            [[floats([-1, -0.5], [-3, -0.1]), targets], [floats(), floats()]],
            {"kl_div": lambda x, y: functional.kl_div(x, y.detach(), reduction="sum")},
        )
        | each(vectors, {"cosine_similarity": functional.cosine_similarity})
        | each([[one[:1]], [one], [one[:0]]], {"normalize": functional.normalize})
        | each(
            [[one, other, floats(1, -1, -1, -1)]],
            {
                "cosine_embedding": lambda a, b, signs: functional.cosine_embedding_loss(
                    a, b, signs.detach(), margin=0.25, reduction="sum"
                )
            },
        )
    )


def statistics() -> Ops:
    ties = floats([2, -1, 2, -1], [0, -0.0, 0, 0], [0.1, 0.1, 0.1, 0.1], [90, 100, -100, 3])
    special = floats([1, nan, 3, nan], [inf, 1, inf, 0], [-inf] * 4, [-inf, 2, 0, 5])
    ordinary = [[ties], [counting(2, 3, 2) * 5 % 7]]
    full = [*ordinary, [special], [counting(0, 3)]]
    lanes = [[counting(2, 0)], [counting(2, 1)]]
    ordered = [*full, [ids([2**24 + 1, 2**24, 7, 2**24 + 1], [3, 0, 0, 3])]]
    return (
        each(full, {"min": lambda x: x.amin(1)})
        | each(
            full + lanes,
            {
                "var": lambda x: x.var(1),
                "std": lambda x: x.std(1, correction=0),
                "norm": lambda x: x.norm(dim=1),
                "logsumexp": lambda x: x.logsumexp(1),
                "cumsum": lambda x: x.cumsum(1),
            },
        )
        | each(
            ordinary,
            {
                "mean_keepdim": lambda x: x.mean(1, keepdim=True),
                "max_keepdim": lambda x: x.amax(1, keepdim=True),
                "min_keepdim": lambda x: x.amin(0, keepdim=True),
                "var_keepdim": lambda x: x.var(0, correction=0, keepdim=True),
                "std_keepdim": lambda x: x.std(1, keepdim=True),
                "norm_keepdim": lambda x: x.norm(dim=0, keepdim=True),
                "logsumexp_keepdim": lambda x: x.logsumexp(0, keepdim=True),
            },
        )
        | each([[ties], [special]], {"argmax_all": torch.argmax, "argmin_all": torch.argmin})
        | each(ordered, {"argmax": lambda x: x.argmax(1), "argmin": lambda x: x.argmin(1)})
        # Which of equal values `topk` takes is unspecified. A stable sort settles it.
        | each(ordered, {"topk": lambda x: x.detach().topk(2, 1).values})
        | each(ordered, {"topk's indices": lambda x: falling_order(x)[:, :2]})
        | each(
            ordered + lanes,
            {
                "sort": lambda x: x.sort(dim=1, stable=True).values,
                "argsort": falling_order,
                "nonzero": torch.nonzero,
            },
        )
    )


def falling_order(values: Tensor) -> Tensor:
    return values.argsort(dim=1, descending=True, stable=True)


def indexing() -> Ops:
    special, cube = floats([nan, inf, 1], [-inf, 2, 3]), counting(2, 3, 2)
    repeated, grid = ids(1, 2, 1), ids([[2], [0], [2], [2]])
    tables = [special, cube, counting(0, 3), counting(2, 3, 0)]
    selections = [[table, index] for table in tables for index in (repeated, ids())]
    elements = [[special, ids([1, 1], [0, 2])], [cube, grid], [special, ids([], [])]]
    return {
        "index_select": (
            lambda x, index: x.index_select(1, index),
            [*selections, [cube.long() + 2**24, repeated]],
        ),
        "index_add": (
            lambda x, index, source: x.index_add(1, index, source),
            [[x, index, -x.flip(1).index_select(1, index)] for x, index in selections],
        ),
        "gather": (lambda x, index: x.gather(1, index), [*elements, [cube.long() + 2**24, grid]]),
        "scatter_add": (
            lambda x, index, source: x.scatter_add(1, index, source),
            [[x, index, -x.gather(1, index)] for x, index in elements],
        ),
        "scatter_add from a larger source": (
            lambda x, index, source: x.scatter_add(1, index, source.detach()),
            [[cube, grid, counting(2, 5, 3)]],
        ),
    }


def printed() -> list[dict[str, object]]:
    """Each tensor repeats its first values, so that a large one takes little room."""
    cases: list[tuple[Tensor, list[int]]] = [
        (floats(1.5), []),
        (floats(1, -20, 0, nan), [2, 2]),
        (floats(0.25, -inf, 12.125), [40]),
        (floats(1e-5, 3, -2e9), [2, 1, 3]),
        (floats(0.5, -1, 2, 3, 4, 5, 6.75), [7, 2, 90]),
        (ids(1, 20, 300), [1001]),
        (floats(0), [0]),
    ]
    return [
        {"first": stored(first), "shape": shape, "text": str(cycled(first, shape))}
        for first, shape in cases
    ]


def cycled(first: Tensor, shape: list[int]) -> Tensor:
    return first[torch.arange(math.prod(shape)) % len(first)].reshape(shape)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    groups = {"elementwise": functions() | pairs() | shapes() | losses()}
    groups["indexing"] = statistics() | indexing()
    for group, ops in groups.items():
        lines = [
            outcome(name, function, sample)
            for name, (function, samples) in ops.items()
            for sample in samples
        ]
        (FOLDER / f"{group}.jsonl").write_text("\n".join(lines) + "\n")
    (FOLDER / "printed.jsonl").write_text("".join(json.dumps(own) + "\n" for own in printed()))


if __name__ == "__main__":
    main()
