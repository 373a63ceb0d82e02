"""Makes tests/fixtures/pytorch: first weights, random lines, and the losses of 20 updates.

Needs PyTorch and safetensors. The lines go through the models one at a time, so that no
padding or packing stands between the formulas and the numbers.
"""

import copy
import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.nn.functional import cross_entropy, one_hot

FOLDER = Path(__file__).parent.parent / "tests/fixtures/pytorch"
WORDS = 23
BATCH_SIZE = 4
UPDATES = 20

# Gives a line's logits and their labels.
Forward = Callable[[nn.ModuleDict, Tensor], tuple[Tensor, Tensor]]


def next_words(model: nn.ModuleDict, line: Tensor) -> tuple[Tensor, Tensor]:
    hidden = model["3"](model["1"](model["0"](line[:-1]))[0])[0]
    return model["5"](hidden), line[1:]


def first_word(model: nn.ModuleDict, line: Tensor) -> tuple[Tensor, Tensor]:
    both_directions = model["1"](model["0"](line))[1]
    return model["2"](both_directions.reshape(1, -1)), line[:1]


def copying(model: nn.ModuleDict, line: Tensor) -> tuple[Tensor, Tensor]:
    rows = one_hot(line, WORDS).float()
    hidden = model["decoder"](rows[:-1], model["encoder"](rows)[1])[0]
    return model["head"](hidden), line[1:]


def train(
    model: nn.ModuleDict,
    forward: Forward,
    lines: list[Tensor],
    optimizers: list[optim.Optimizer],
    clip_norm: float | None = None,
) -> list[float]:
    batches = [lines[start : start + BATCH_SIZE] for start in range(0, len(lines), BATCH_SIZE)]
    losses = []
    for update in range(UPDATES):
        scored = [forward(model, line) for line in batches[update % len(batches)]]
        logits, labels = (torch.cat(parts) for parts in zip(*scored, strict=True))
        loss = cross_entropy(logits, labels)
        model.zero_grad()
        torch.autograd.backward(loss)
        if clip_norm is not None:
            nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return losses


def saved(name: str, layers: dict[str, nn.Module]) -> nn.ModuleDict:
    model = nn.ModuleDict(layers)
    save_file(model.state_dict(), FOLDER / f"{name}.safetensors")
    return model


def text_runs(lines: list[Tensor]) -> dict[str, list[float]]:
    embedding = nn.Embedding(WORDS, 6)
    layers = {"0": embedding, "1": nn.LSTM(6, 7), "3": nn.LSTM(7, 9), "5": nn.Linear(9, WORDS)}
    sparse = saved("text", layers)
    dense, decayed = copy.deepcopy(sparse), copy.deepcopy(sparse)
    embedding.sparse = True
    table, *others = sparse.parameters()
    both = [optim.SparseAdam([table], 0.03, eps=1e-7), optim.Adam(others, 0.03, eps=1e-7)]
    adamw = optim.AdamW(decayed.parameters(), 0.03, weight_decay=0.3)
    return {
        "adam": train(dense, next_words, lines, [optim.Adam(dense.parameters(), 0.03, eps=1e-7)]),
        "sparse_adam": train(sparse, next_words, lines, both),
        "clipped_adamw": train(decayed, next_words, lines, [adamw], clip_norm=0.2),
    }


def main() -> None:
    torch.manual_seed(0)
    lines = [torch.randint(WORDS, (length,)) for length in (2, 9, 5, 3, 12, 4, 7, 2, 6, 8, 5)]
    losses = text_runs(lines)

    reader = nn.GRU(6, 5, bidirectional=True)
    gru = saved("gru", {"0": nn.Embedding(WORDS, 6), "1": reader, "2": nn.Linear(10, WORDS)})
    sgd = optim.SGD(gru.parameters(), 0.3, momentum=0.9)
    losses["clipped_sgd"] = train(gru, first_word, lines, [sgd], clip_norm=0.8)

    encoder, decoder = nn.LSTM(WORDS, 7), nn.LSTM(WORDS, 7)
    pair = saved("seq2seq", {"encoder": encoder, "decoder": decoder, "head": nn.Linear(7, WORDS)})
    rmsprop = optim.RMSprop(pair.parameters(), 0.01, alpha=0.9, eps=1e-7)
    losses["rmsprop"] = train(pair, copying, lines, [rmsprop])

    runs = {"pytorch": torch.__version__, "lines": [line.tolist() for line in lines]}
    (FOLDER / "runs.json").write_text(json.dumps(runs | {"losses": losses}) + "\n")


if __name__ == "__main__":
    main()
