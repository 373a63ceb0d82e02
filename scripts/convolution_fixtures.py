"""Makes tests/fixtures/pytorch/ops/{convolution,pooling}.jsonl from PyTorch's layers.

tests/library/ops/images.rs runs tealight's layers of the same names. A convolution's inputs are
its images, its weight and any bias.
"""

from collections.abc import Callable
from math import inf, nan

import torch
from pytorch_ops import FOLDER, Ops, floats, outcome
from torch import Tensor, nn


def eighths(*shape: int) -> Tensor:
    """Short as text, with exact sums, and with many ties."""
    return torch.randint(-8, 9, shape) / 8


def convolution(layer: nn.Module, *shape: int) -> tuple[Callable[..., Tensor], list[list[Tensor]]]:
    shapes = {name: parameter.shape for name, parameter in layer.named_parameters()}

    def run(images: Tensor, *parameters: Tensor) -> Tensor:
        named = dict(zip(shapes, parameters, strict=True))
        output: Tensor = torch.func.functional_call(layer, named, images)
        return output

    return run, [[eighths(*shape), *(eighths(*own) for own in shapes.values())]]


def convolutions() -> Ops:
    return {
        "strided": convolution(nn.Conv2d(3, 2, (3, 2), (2, 3), (1, 2)), 2, 3, 5, 7),
        "grouped": convolution(nn.Conv2d(4, 6, 2, dilation=(2, 3), groups=2), 1, 4, 4, 5),
        "same": convolution(nn.Conv2d(2, 1, (2, 4), padding="same", dilation=(3, 1)), 2, 2, 3, 5),
        "depthwise": convolution(nn.Conv2d(2, 4, 3, 2, 1, groups=2, bias=False), 2, 2, 4, 5),
        "pointwise": convolution(nn.Conv2d(3, 2, 1, 2, bias=False), 2, 3, 4, 3),
        "line": convolution(nn.Conv1d(4, 2, 3, 2, 3, 2, groups=2), 3, 4, 7),
        "same line": convolution(nn.Conv1d(2, 3, 4, padding="same"), 2, 2, 3),
        "transposed": convolution(nn.ConvTranspose2d(3, 2, (3, 4), 2, 1, (1, 0)), 2, 3, 2, 3),
        "transposed with gaps": convolution(
            nn.ConvTranspose2d(4, 2, 2, (3, 2), (0, 1), (2, 2), 2, dilation=(1, 3)), 1, 4, 2, 3
        ),
        "transposed line": convolution(
            nn.ConvTranspose1d(2, 3, 3, 2, 2, 1, bias=False, dilation=2), 2, 2, 5
        ),
    }


def poolings() -> Ops:
    special = floats(-inf, -inf, -inf, nan, 1, -inf, -inf, 2, nan, 0, 1, 1, inf, 1, nan)
    images, lines = [[eighths(1, 2, 5, 7)], [eighths(2, 1, 4, 3)]], [[eighths(2, 2, 7)]]
    hard_images = [*images, [special.reshape(1, 1, 3, 5)]]
    hard_lines = [*lines, [special.reshape(1, 1, -1)]]
    one = images[1:]
    return {
        "max": (nn.MaxPool2d(2), hard_images),
        "overlapping max": (nn.MaxPool2d(3, 2, 1), hard_images),
        "dilated max": (nn.MaxPool2d((2, 3), (3, 2), 1, (2, 1), ceil_mode=True), hard_images),
        "max of a line": (nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True), hard_lines),
        "adaptive max": (nn.AdaptiveMaxPool2d((2, 4)), hard_images),
        "adaptive max of a line": (nn.AdaptiveMaxPool1d(4), hard_lines),
        "average": (nn.AvgPool2d((3, 4), 2, 1, ceil_mode=True), images),
        "average without padding": (nn.AvgPool2d(3, (2, 3), 1, True, False), images),
        "average of a line": (nn.AvgPool1d(2, padding=1, ceil_mode=True), hard_lines),
        "adaptive average": (nn.AdaptiveAvgPool2d((3, 4)), images),
        "global average": (nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), hard_images),
        "adaptive average of a line": (nn.AdaptiveAvgPool1d(3), lines),
        "nearest": (nn.Upsample(scale_factor=(2, 3)), one),
        "nearest to a size": (nn.Upsample((3, 8)), hard_images),
        # In float32, 41 * (2 / 82) is below 1.
        "nearest of a line": (nn.Upsample(82), [[eighths(1, 1, 2)]]),
        "bilinear": (nn.Upsample(scale_factor=2, mode="bilinear"), one),
        "bilinear with corners": (nn.Upsample((3, 8), mode="bilinear", align_corners=True), images),
        "linear": (nn.Upsample(scale_factor=3, mode="linear"), lines),
    }


def main() -> None:
    torch.manual_seed(0)
    for group, ops in {"convolution": convolutions(), "pooling": poolings()}.items():
        lines = [
            outcome(name, function, sample)
            for name, (function, samples) in ops.items()
            for sample in samples
        ]
        (FOLDER / f"{group}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
