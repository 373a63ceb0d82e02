"""A denoising diffusion model of points on a circle."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, TensorDataset

TIMES = 100


def data(count):
    angles = torch.arange(count)
    return TensorDataset(torch.stack([angles.cos(), angles.sin()], 1))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(18, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 2)
        )

    def forward(self, x, t):
        angles = t[:, None] * 1000 ** (-torch.arange(8) / 8)
        return self.net(torch.cat([x, angles.sin(), angles.cos()], 1))


def loss_of(model, x):
    alpha_bars = (1 - torch.linspace(1e-3, 0.1, TIMES)).cumprod(0)
    t = torch.randint(TIMES, (len(x),))
    noise = torch.randn_like(x)
    kept = alpha_bars[t, None]
    noisy = kept.sqrt() * x + (1 - kept).sqrt() * noise
    return F.mse_loss(model(noisy, t), noise)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Denoiser()
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    loader = DataLoader(data(256), batch_size=32, shuffle=True)
    for _ in range(10):
        for batch in loader:
            loss = loss_of(model, *batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ema.update_parameters(model)
            print(loss.item())
