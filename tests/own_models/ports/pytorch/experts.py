"""A top-2 mixture of experts with a load-balancing loss."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    x = torch.outer(torch.arange(count), torch.arange(1, 9)).sin()
    return TensorDataset(x, (x[:, 0] * x[:, 1] > 0).long() + 2 * (x[:, 2] > 0).long())


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)) for _ in range(4)
        )
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        probabilities = self.router(x).softmax(1)
        gates, chosen = probabilities.topk(2, 1)
        gates = gates / gates.sum(1, keepdim=True)
        mixed = torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == i)
            mixed.index_add_(0, rows, expert(x[rows]) * gates[rows, slots, None])
        load = F.one_hot(chosen, 4).sum(1).float().mean(0)
        balance = 4 * (load * probabilities.mean(0)).sum()
        return self.head(x + mixed), balance


def loss_of(model, x, labels):
    logits, balance = model(x)
    return F.cross_entropy(logits, labels) + 0.01 * balance


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Mixture()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=0.01)
    loader = DataLoader(data(256), batch_size=32, shuffle=True)
    for _ in range(10):
        for batch in loader:
            loss = loss_of(model, *batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(loss.item())
