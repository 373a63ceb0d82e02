"""Makes tests/fixtures/pytorch/optimizers.json: twelve updates of a small network.

The first layer has Adafactor and the second AdamW, under one clipping norm and one `LambdaLR`
factor. An `AveragedModel` follows the weights. Needs PyTorch.
"""

import json
from pathlib import Path

import torch
from torch import nn, optim
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

PATH = Path(__file__).parent.parent / "tests/fixtures/pytorch/optimizers.json"
UPDATES = 12


def weights(model: nn.Module) -> list[list[float]]:
    return [parameter.flatten().tolist() for parameter in model.parameters()]


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    inputs, targets = torch.randn(7, 3), torch.randn(7, 2)
    run = {"inputs": inputs.tolist(), "targets": targets.tolist(), "first": weights(model)}

    optimizers = [
        optim.Adafactor(model[0].parameters(), lr=0.1, weight_decay=0.2),
        optim.AdamW(model[2].parameters(), lr=0.03),
    ]
    schedules = [optim.lr_scheduler.LambdaLR(own, lambda step: 0.9**step) for own in optimizers]
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.8))
    for _ in range(UPDATES):
        model.zero_grad()
        ((model(inputs) - targets) ** 2).sum().div(len(inputs)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        average.update_parameters(model)
    run |= {"last": weights(model), "average": weights(average)}
    PATH.write_text(json.dumps(run) + "\n")


if __name__ == "__main__":
    main()
