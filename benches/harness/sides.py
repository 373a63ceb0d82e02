"""The workloads, their arithmetic, and the commands with which each side runs them."""

import sys
from dataclasses import dataclass, replace

import machine
from programs import CANDLE_PROGRAM, ROOT, Programs
from runner import TEALIGHT, Runner


@dataclass(frozen=True)
class Workload:
    """An example's `--synthetic` run. The peers know it by the example's name."""

    example: str
    vocabulary: int
    batch_size: int
    steps: int
    rounds: int

    def __str__(self) -> str:
        return f"{self.example}, vocabulary {self.vocabulary:,}, batch {self.batch_size}"

    @property
    def is_recurrent(self) -> bool:
        return self.example.endswith("lstm")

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
    "text_lstm": Workload("text_lstm", 20_000, 64, steps=12, rounds=2),
    "text_lstm_200k": Workload("text_lstm", 200_000, 64, steps=7, rounds=1),
    "seq2seq_lstm": Workload("seq2seq_lstm", 100, 64, steps=12, rounds=2),
    "distilbert_qa": Workload("distilbert_qa", 30_522, 16, steps=3, rounds=1),
    "transformer_mt": Workload("transformer_mt", 32_000, 128, steps=3, rounds=1),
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
        return self.passes == 1 or not workload.is_recurrent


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
        flags = workload.flags("cpu", precision)
        return Runner(side, [built[workload.example], "--synthetic", *flags])
    if side == "candle":
        # candle's steps take several times as long, so fewer of them give a stable time.
        flags = replace(workload, steps=min(workload.steps, 4)).flags("cpu", precision)
        return Runner(side, [built[CANDLE_PROGRAM], workload.example, *flags])
    return peer_runner(side, workload, "cpu", precision)
