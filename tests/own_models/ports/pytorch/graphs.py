"""A message-passing network that tells whether the edges of a graph skip a node."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def graph(i):
    size, label = 5 + i % 3, i % 2
    senders = torch.arange(size)
    nodes = torch.stack([(i + senders).cos(), (i + senders).sin()], 1)
    return nodes, torch.stack([senders, (senders + 1 + label) % size]), label


def data(count):
    return [graph(i) for i in range(count)]


def collate(graphs):
    nodes, edges, labels = zip(*graphs, strict=True)
    sizes = torch.tensor([len(n) for n in nodes])
    edges = [e + start for e, start in zip(edges, sizes.cumsum(0) - sizes, strict=True)]
    return torch.cat(nodes), torch.cat(edges, 1), sizes, torch.tensor(labels)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(2, 16)
        self.messages = nn.ModuleList(nn.Linear(32, 16) for _ in range(2))
        self.head = nn.Linear(16, 2)

    def forward(self, nodes, edges, sizes):
        senders, receivers = edges
        h = self.embed(nodes)
        for message in self.messages:
            sent = message(torch.cat([h[senders], h[receivers]], 1)).relu()
            h = h.index_add(0, receivers, sent)
        pooled = h.new_zeros(len(sizes), 16).index_add(0, torch.repeat_interleave(sizes), h)
        return self.head(pooled / sizes[:, None])


def loss_of(model, nodes, edges, sizes, labels):
    return F.cross_entropy(model(nodes, edges, sizes), labels)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Network()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    loader = DataLoader(data(256), batch_size=32, shuffle=True, collate_fn=collate)
    for _ in range(10):
        for batch in loader:
            loss = loss_of(model, *batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(loss.item())
