"""A variational autoencoder whose KL weight rises with the step."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def data(count):
    return TensorDataset((torch.arange(count)[:, None] + torch.arange(16)).sin())


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
        self.mean = nn.Linear(32, 4)
        self.log_variance = nn.Linear(32, 4)
        self.decoder = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 16))

    def forward(self, x):
        hidden = self.encoder(x)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        z = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        return self.decoder(z), mean, log_variance


def loss_of(model, x, step):
    decoded, mean, log_variance = model(x)
    kl = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum()
    weight = 0.5 * min(1, step / 20)
    return (F.mse_loss(decoded, x, reduction="sum") + weight * kl) / len(x)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Vae()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    loader = DataLoader(data(256), batch_size=32, shuffle=True)
    step = 0
    for _ in range(10):
        for batch in loader:
            loss = loss_of(model, *batch, step)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            print(loss.item())
