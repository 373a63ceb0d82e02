"""The shapes of the `--synthetic` workloads: uniform random ids, without padding."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CONTEXT_WORDS = 20
SOURCE_CHARACTERS, TARGET_CHARACTERS = 60, 70
QUESTION_TOKENS = 384
SENTENCE_TOKENS = 32
CHAT_TOKENS = 256
IMAGE_SIDE = 224

Batch = NDArray[np.int64]
"""`[examples, ids]`, with the labels at the end of each row."""

Step = Callable[[Batch], float]
"""Runs forward, backward and the update, waits for them, and returns the loss."""

ROW_WIDTHS = {
    "text_lstm": CONTEXT_WORDS + 1,
    "seq2seq_lstm": SOURCE_CHARACTERS + TARGET_CHARACTERS + 1,
    "distilbert_qa": QUESTION_TOKENS + 2,
    "transformer_mt": 2 * SENTENCE_TOKENS + 1,
    "lm_finetune": CHAT_TOKENS + 1,
    "image_classifier": 1,
}


@dataclass(frozen=True)
class Job:
    """One run of a peer."""

    workload: str
    vocab: int
    batch_size: int
    steps: int
    device: str
    precision: str
    compile: bool
    micro_batch: int | None
    recompute: bool

    def batches(self) -> list[Batch]:
        shape = (self.steps, self.batch_size, ROW_WIDTHS[self.workload])
        ids = np.random.default_rng(0).integers(1, self.vocab, shape)
        if self.workload == "distilbert_qa":
            ids[..., QUESTION_TOKENS:] %= QUESTION_TOKENS
        return list(ids)
