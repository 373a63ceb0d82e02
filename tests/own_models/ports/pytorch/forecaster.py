"""Forecasts three quantiles of the next value of series that differ in level and scale."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    i = torch.arange(count)[:, None]
    series = i % 7 + (1 + i % 3) * (i + torch.arange(9)).sin()
    return TensorDataset(series[:, :8], series[:, 8:])


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.GRU(1, 16, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, past):
        mean, std = past.mean(1, keepdim=True), past.std(1, keepdim=True) + 1e-5
        _, state = self.body(((past - mean) / std).unsqueeze(2))
        return self.head(state[0]) * std + mean


def loss_of(model, past, future):
    quantiles = torch.tensor([0.1, 0.5, 0.9])
    errors = future - model(past)
    return torch.maximum(quantiles * errors, (quantiles - 1) * errors).mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Forecaster()
    groups = [{"params": model.body.parameters()}, {"params": model.head.parameters(), "lr": 3e-2}]
    optimizer = torch.optim.AdamW(groups, 1e-2, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 5, 0.98**step)
    )
    loader = DataLoader(data(256), batch_size=32, shuffle=True)
    for _ in range(10):
        for batch in loader:
            loss = loss_of(model, *batch)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            print(loss.item())
