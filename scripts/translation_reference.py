"""What PyTorch's `nn.Transformer` computes, for tests/transformer to compare with.

Makes tests/fixtures/pytorch/transformer*: first weights, random pairs, the first batch's logits
and gradients, and the losses of 10 updates. Needs PyTorch and safetensors.
"""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

FOLDER = Path(__file__).parent.parent / "tests/fixtures/pytorch"
WORDS = 23
WIDTH = 8
BATCH_SIZE = 4
UPDATES = 10
WARM_UP = 3
PADDING = -100


class Translator(nn.Transformer):
    """A model that takes tealight's saved Transformer with `load_state_dict`, as it is."""

    def __init__(self) -> None:
        super().__init__(WIDTH, 2, 2, 2, 12, dropout=0.0, batch_first=True, norm_first=True)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)

    def embed(self, ids: Tensor) -> Tensor:
        half = WIDTH // 2
        angles = torch.arange(ids.shape[1])[:, None] / 10_000 ** (torch.arange(half) / half)
        words: Tensor = self.embedding(ids.clamp(min=0)) * math.sqrt(WIDTH)
        return words + torch.cat([angles.sin(), angles.cos()], 1)

    def logits(self, source: Tensor, given: Tensor) -> Tensor:
        decoded: Tensor = self(
            self.embed(source),
            self.embed(given),
            tgt_mask=self.generate_square_subsequent_mask(given.shape[1]),
            src_key_padding_mask=source == PADDING,
            memory_key_padding_mask=source == PADDING,
        )
        return decoded @ self.embedding.weight.T


def score(model: Translator, pairs: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The logits without padding, and the mean loss."""
    source, target = (
        pad_sequence(list(side), batch_first=True, padding_value=PADDING)
        for side in zip(*pairs, strict=True)
    )
    labels = target[:, 1:]
    logits = model.logits(source, target[:, :-1])[labels != PADDING]
    return logits, cross_entropy(logits, labels[labels != PADDING], label_smoothing=0.1)


def main() -> None:
    torch.manual_seed(0)
    lengths = [(5, 7), (1, 4), (9, 2), (3, 11), (4, 4), (7, 3), (2, 6), (8, 9)]
    pairs = [(torch.randint(WORDS, (one,)), torch.randint(WORDS, (two,))) for one, two in lengths]
    model = Translator()
    with torch.no_grad():
        # So that no bias is zero and no norm's scale is one.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    save_file(model.state_dict(), FOLDER / "transformer.safetensors")

    optimizer = torch.optim.Adam(model.parameters(), 0.02, eps=1e-7)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / WARM_UP, math.sqrt(WARM_UP / (done + 1)))
    )
    losses = []
    for update in range(UPDATES):
        first = update * BATCH_SIZE % len(pairs)
        logits, loss = score(model, pairs[first : first + BATCH_SIZE])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        if update == 0:
            gradients = {
                name: own.grad for name, own in model.named_parameters() if own.grad is not None
            }
            save_file(gradients, FOLDER / "transformer_gradients.safetensors")
            first_logits = logits.flatten().tolist()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())

    run = {
        "pytorch": torch.__version__,
        "pairs": [[source.tolist(), target.tolist()] for source, target in pairs],
        "logits": [round(logit, 6) for logit in first_logits],
        "losses": losses,
    }
    (FOLDER / "transformer.json").write_text(json.dumps(run) + "\n")


if __name__ == "__main__":
    main()
