"""Makes tests/fixtures/pytorch/norms.safetensors: batch norm and group norm with what follows them.

Each case has two training passes, whose gradients add up, and then an inference pass. The inputs
are exact in float16, so that one case serves both precisions. Needs PyTorch.
"""

import copy
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

PATH = Path(__file__).parent.parent / "tests/fixtures/pytorch/norms.safetensors"

Forward = Callable[[nn.Module, Tensor, Tensor], Tensor]


def random(*shape: int) -> Tensor:
    return (torch.randn(shape) * 16).round() / 16


def in_pairs(norm: nn.BatchNorm2d, images: Tensor) -> Tensor:
    """A copy of the layer takes each pair, and the layer gets the mean of their statistics."""
    if not norm.training:
        return norm(images)
    pairs, outputs = images.split(2), []
    copies = [copy.deepcopy(norm) for _ in pairs]
    for own, pair in zip(copies, pairs, strict=True):
        own.weight, own.bias = norm.weight, norm.bias
        outputs.append(own(pair))
    shares = torch.tensor([[len(pair) / len(images)] for pair in pairs])
    norm.running_mean = (shares * torch.stack([own.running_mean for own in copies])).sum(0)
    norm.running_var = (shares * torch.stack([own.running_var for own in copies])).sum(0)
    norm.num_batches_tracked += 1
    return torch.cat(outputs)


def stem() -> nn.Module:
    """Its case has weights in eighths and inputs of 0 or 1, so the pool meets exact ties."""
    layers = {"conv": nn.Conv2d(2, 4, 3, stride=2, padding=1), "norm": nn.BatchNorm2d(4)}
    return nn.ModuleDict(layers)


def run_stem(model: nn.Module, images: Tensor, _: Tensor) -> Tensor:
    return functional.max_pool2d(model["norm"](model["conv"](images)).relu(), 3, 2, 1)


def case(model: nn.Module, shape: tuple[int, ...], forward: Forward) -> dict[str, Tensor]:
    is_stem = isinstance(model, nn.ModuleDict)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            values = random(*tensor.shape)
            tensor.copy_(values.abs() + 0.5 if name.endswith("running_var") else values)
    if is_stem:
        model["conv"].weight.data = torch.randint(-1, 2, (4, 2, 3, 3)) / 8
        model["norm"].weight.data = torch.tensor([1.5, -0.75, 0.0, 0.0])
        model["norm"].bias.data = torch.tensor([0.125, -0.25, 0.5, -0.5])
    saved = {f"start/{name}": own.float().clone() for name, own in model.state_dict().items()}
    saved["residual"] = random(*shape)
    for step in range(3):
        model.train(step < 2)
        inputs = torch.randint(0, 2, shape).float() if is_stem else random(*shape) + 3
        residual = saved["residual"].clone().requires_grad_()
        output = forward(model, inputs.requires_grad_(), residual)
        above = saved.setdefault("above", random(*output.shape))
        if step < 2:
            (output * above).sum().backward()
        results = {"input": inputs, "output": output}
        results |= {"input.grad": inputs.grad, "residual.grad": residual.grad}
        saved |= {f"{step}/{name}": own for name, own in results.items() if own is not None}
    saved |= {f"end/{name}": own.float() for name, own in model.state_dict().items()}
    return saved | {f"end/{name}.grad": own.grad for name, own in model.named_parameters()}


def main() -> None:
    torch.manual_seed(0)
    slow = nn.BatchNorm1d(3, eps=0.01, momentum=0.3)
    cases = {
        "features": case(nn.BatchNorm1d(3), (7, 3), lambda norm, x, _: norm(x)),
        "sequences": case(slow, (2, 3, 5), lambda norm, x, _: functional.silu(norm(x))),
        "images": case(nn.BatchNorm2d(3), (3, 3, 3, 5), lambda norm, x, y: (norm(x) + y).relu()),
        "frozen": case(
            nn.BatchNorm2d(3), (2, 3, 1, 3), lambda norm, x, y: (norm.eval()(x) + y).tanh()
        ),
        "ghost": case(nn.BatchNorm2d(3), (5, 3, 2, 3), lambda norm, x, _: in_pairs(norm, x).relu()),
        "groups": case(
            nn.GroupNorm(2, 6), (2, 6, 3, 3), lambda norm, x, y: functional.gelu(norm(x) + y)
        ),
        "stem": case(stem(), (3, 2, 9, 11), run_stem),
    }
    tensors = {
        f"{name}/{part}": tensor.detach().clone()
        for name, parts in cases.items()
        for part, tensor in parts.items()
    }
    save_file(tensors, PATH)


if __name__ == "__main__":
    main()
