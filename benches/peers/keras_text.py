"""The classic Keras recipe for a language model: every prefix of a line is an example, padded in
front to the longest, with the next word as its label. Reports the validation loss over time."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras_peer import VERSION, compile_model, text_lstm
from workloads import Batch

BATCH_SIZE, VALIDATION_BATCH_SIZE = 64, 256
CHECKS_PER_EPOCH = 4


def prefixes(lines: list[list[int]], width: int) -> Batch:
    rows = [line[:end] for line in lines for end in range(2, len(line) + 1)]
    padded: Batch = keras.utils.pad_sequences(rows, width, padding="pre")
    return padded


def stretches(examples: Batch) -> Iterator[Batch]:
    """The batches from each validation to the next. All are full, so that XLA compiles once."""
    random, steps = np.random.default_rng(0), len(examples) // BATCH_SIZE
    while True:
        batches = random.permutation(examples)[: steps * BATCH_SIZE].reshape(steps, BATCH_SIZE, -1)
        yield from np.array_split(batches, CHECKS_PER_EPOCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", type=Path, help="JSON with `vocabulary`, `train` and `validation`")
    parser.add_argument("--seconds", type=float, required=True, help="stop at the next validation")
    parser.add_argument("--compile", action="store_true", help="use XLA")
    parser.add_argument("--report", type=Path, required=True, metavar="FILE")
    options = parser.parse_args()
    deadline = time.perf_counter() + options.seconds

    text = json.loads(options.ids.read_text())
    width = max(map(len, text["train"] + text["validation"]))
    train, validation = prefixes(text["train"], width), prefixes(text["validation"], width)
    keras.utils.set_random_seed(0)
    model = text_lstm(text["vocabulary"], width - 1)
    compile_model(model, keras.optimizers.Adam(1e-3), options.compile)

    steps: list[float] = []
    checks: list[dict[str, float]] = []
    for number, batches in enumerate(stretches(train)):
        for rows in batches:
            start = time.perf_counter()
            model.train_on_batch(rows[:, :-1], rows[:, -1])
            steps.append(time.perf_counter() - start)
        loss = model.evaluate(
            validation[:, :-1], validation[:, -1], batch_size=VALIDATION_BATCH_SIZE, verbose=0
        )
        # The first step traces and compiles, which is negligible in a longer run.
        epochs, seconds = (number + 1) / CHECKS_PER_EPOCH, sum(steps[1:])
        checks.append({"epochs": epochs, "seconds": seconds, "loss": float(loss)})
        best = min(checks, key=lambda check: check["loss"])
        has_converged = epochs - best["epochs"] >= 1
        if has_converged or time.perf_counter() > deadline:
            break
    report = {"version": VERSION, "is_compiled": options.compile, "has_converged": has_converged}
    options.report.write_text(json.dumps(report | {"checks": checks}) + "\n")


if __name__ == "__main__":
    main()
