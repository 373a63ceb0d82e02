"""The workloads, their arithmetic, and the commands with which each side runs them."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import machine
from programs import CANDLE_PROGRAM, COMMAND, ROOT, Programs
from runner import TEALIGHT, Runner

ROUNDS = 3
"""The fewest that give a median and a range."""

SUBCOMMANDS = {"lm_finetune": ["train", "chat"], "image_classifier": ["train", "images"]}
"""The workloads that the command runs. Each of the others is an example of its name."""


@dataclass(frozen=True)
class Workload:
    """A program's `--synthetic` run. The peers know it by the name in `example`."""

    example: str
    vocabulary: int
    batch_size: int
    steps: int
    rounds: int = ROUNDS

    def __str__(self) -> str:
        return f"{self.example}, vocabulary {self.vocabulary:,}, batch {self.batch_size}"

    @property
    def is_recurrent(self) -> bool:
        return self.example.endswith("lstm")

    @property
    def program(self) -> str:
        return COMMAND if self.example in SUBCOMMANDS else self.example

    def command(self, built: Programs, device: str, precision: str) -> list[str | Path]:
        """How tealight runs it."""
        start = [*SUBCOMMANDS.get(self.example, []), "--synthetic"]
        return [built[self.program], *start, *self.flags(device, precision)]

    def tiny(self) -> "Workload":
        """The smallest version of the workload, which only shows that it runs."""
        return replace(self, vocabulary=100, batch_size=1, steps=1, rounds=1)

    def flags(self, device: str, precision: str) -> list[str]:
        sizes = {"vocab": self.vocabulary, "batch-size": self.batch_size, "steps": self.steps}
        flags = sizes | {"device": device, "precision": precision}
        return [f"--{name}={value}" for name, value in flags.items()]

    def flop(self, context_words: int = 20) -> int:
        """The FLOP of a step's matrix products, each once forward and twice backward."""

        def lstm(inputs: int, width: int) -> int:
            return 4 * width * (inputs + width)

        def attention(width: int, keys: int) -> int:
            return 4 * width**2 + 2 * keys * width

        def feed_forward(width: int) -> int:
            return 2 * width * 4 * width

        if self.example == "lm_finetune":
            # A block's linear layers: query and output, key and value, and the gated three.
            layers = 2 * [(576, 576)] + 2 * [(576, 192)] + 3 * [(576, 1536)]
            frozen = 30 * sum(a * b for a, b in layers) + 576 * self.vocabulary
            adapters = 30 * sum(16 * (a + b) for a, b in layers)
            # Scores and values, over half of the 256 keys on average.
            causal_attention = 30 * 2 * 128 * 576
            # A frozen weight has no gradient, so its product is needed only once backward.
            return 2 * (2 * frozen + 3 * (adapters + causal_attention)) * 256 * self.batch_size

        if self.example == "image_classifier":
            # ResNet-18 by direct convolution. After the first stage, each begins with a stride of 2
            # from half the channels, beside a shortcut of 1 by 1.
            stem = 112**2 * 64 * 3 * 7**2
            usual = 56**2 * 64 * 64 * 3**2
            blocks = 4 * usual + 3 * (3 * usual + usual // 2 + usual // 18)
            # The stem's input needs no gradient.
            return 2 * (2 * stem + 3 * (blocks + 512 * self.vocabulary)) * self.batch_size

        # For one example. A one-hot input is a look-up, not a product.
        multiplications = {
            "text_lstm": context_words * (lstm(256, 256) + lstm(256, 512)) + 512 * self.vocabulary,
            "seq2seq_lstm": (60 + 70) * lstm(0, 256) + 70 * 256 * self.vocabulary,
            "distilbert_qa": 384 * 6 * (attention(768, 384) + feed_forward(768)),
            "transformer_mt": 32 * 6 * (3 * attention(512, 32) + 2 * feed_forward(512))
            + 32 * 512 * self.vocabulary,
        }
        return 3 * 2 * multiplications[self.example] * self.batch_size


WORKLOADS = {
    "text_lstm": Workload("text_lstm", 20_000, 64, steps=12),
    "text_lstm_200k": Workload("text_lstm", 200_000, 64, steps=7),
    "seq2seq_lstm": Workload("seq2seq_lstm", 100, 64, steps=12),
    "distilbert_qa": Workload("distilbert_qa", 30_522, 16, steps=3),
    "transformer_mt": Workload("transformer_mt", 32_000, 128, steps=3),
    "lm_finetune": Workload("lm_finetune", 49_152, 4, steps=4),
    "image_classifier": Workload("image_classifier", 1_000, 32, steps=5),
}


@dataclass(frozen=True)
class Peer:
    library: str
    title: str
    is_compiled: bool = False
    passes: int = 1
    """How many micro-batches a batch is cut into."""

    def suits(self, workload: Workload, precision: str) -> bool:
        if self.library != "torch":
            return workload.is_recurrent and precision == "f32"
        # Splitting an LSTM's batch only makes its small matrix products less efficient.
        # With batch norm, micro-batches would train another model.
        can_split = not workload.is_recurrent and workload.example != "image_classifier"
        return self.passes == 1 or can_split


PEERS = {
    "torch": Peer("torch", "PyTorch"),
    "torch-split": Peer("torch", "PyTorch, in 4 micro-batches", passes=4),
    "torch-compiled": Peer("torch", "PyTorch, compiled", is_compiled=True),
    "keras": Peer("keras", "Keras"),
    "keras-xla": Peer("keras", "Keras with XLA", is_compiled=True),
    "candle": Peer("candle", "Stock candle"),
}


def script_runner(name: str, script: str, *arguments: str, device: str = "cpu") -> Runner:
    command = [sys.executable, str(ROOT / "benches/peers" / script), *arguments]
    return Runner(name, command, machine.for_peers(device))


def peer_runner(name: str, workload: Workload, device: str, precision: str) -> Runner:
    """The runner of a peer that is written in Python."""
    peer = PEERS[name]
    flags = workload.flags(device, precision) + ["--compile"] * peer.is_compiled
    if peer.passes > 1:
        flags.append(f"--micro-batch={max(workload.batch_size // peer.passes, 1)}")
    return script_runner(name, "measure.py", peer.library, workload.example, *flags, device=device)


def cpu_runner(side: str, workload: Workload, precision: str, built: Programs) -> Runner:
    """The runner of any side. tealight plans its own step, as it does for a user."""
    if side == TEALIGHT:
        return Runner(side, workload.command(built, "cpu", precision))
    if side == "candle":
        # candle's steps take several times as long, so fewer of them give a stable time.
        flags = replace(workload, steps=min(workload.steps, 4)).flags("cpu", precision)
        return Runner(side, [built[CANDLE_PROGRAM], workload.example, *flags])
    return peer_runner(side, workload, "cpu", precision)
