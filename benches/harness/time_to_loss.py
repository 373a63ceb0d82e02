"""The time to the validation loss that the classic Keras recipe reaches on a real text."""

import codecs
import hashlib
import json
import math
import re
import tempfile
import unicodedata
from pathlib import Path

import speed
from journal import Journal
from page import TIMES, grid, literal, paragraph, seconds
from programs import Programs
from runner import TEALIGHT, Record, Runner
from sides import script_runner

KEY, KERAS = "text", "keras"
BATCH_SIZE, HELD_OUT = 64, 0.2
# The lengths of training after which tealight's loss is evaluated.
EPOCHS = (0, 1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4)
# Keras pads every prefix to the longest, so that one long line would slow down all its steps.
LONGEST_LINE = 21
FIRST_WORD_ID = 2
WORD = re.compile(r"[^\W_]+(?:['\N{RIGHT SINGLE QUOTATION MARK}][^\W_]+)*")
RECIPES = {"`text_lstm`": [], "`text_lstm --zero-bias`": ["--zero-bias"]}

Lines = list[list[int]]


def decoded(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}. Name a text in --text") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise SystemExit(f"{path} is not plain text. Unpack it, or save it as UTF-8")
    return unicodedata.normalize("NFC", text.lower())


def read_lines(path: Path, most_words: int) -> Lines:
    """The start of the text as ids. Both sides train on these ids, so they share a vocabulary."""
    ids: dict[str, int] = {}
    lines: Lines = []
    for line in decoded(path).splitlines():
        words = WORD.findall(line)[:most_words]
        most_words -= len(words)
        for start in range(0, len(words) - 1, LONGEST_LINE - 1):
            piece = words[start : start + LONGEST_LINE]
            lines.append([ids.setdefault(word, FIRST_WORD_ID + len(ids)) for word in piece])
        if most_words == 0:
            break
    if len(lines) < BATCH_SIZE / (1 - HELD_OUT):
        raise SystemExit(
            f"{path} gives {len(lines)} lines of two words or more, which is less than a batch and "
            "its validation. Name a longer text, or raise --text-words"
        )
    return lines


def step_counts(steps_per_epoch: int) -> list[int]:
    return sorted({math.ceil(steps_per_epoch * epochs) for epochs in EPOCHS})


def runner_name(steps: int, flags: list[str]) -> str:
    return " ".join([f"{TEALIGHT}, {steps} steps", *flags])


def has_reached(report: Record, target: Record) -> bool:
    return bool(report["validation"]["loss"] <= target["loss"])


def train_to_target(journal: Journal, own: Runner, flags: list[str], target: Record) -> None:
    """Trains for longer and longer, until the target is reached."""
    settings = journal.settings(KEY)
    for steps in step_counts(settings["steps_per_epoch"]):
        runner = own.with_flags(runner_name(steps, flags), f"--steps={steps}", *flags)
        journal.run(KEY, settings, [runner], rounds=1)
        if runner.name not in journal.reports(KEY):
            return
        report = journal.reports(KEY)[runner.name][-1]
        if any(report[figure] != settings[figure] for figure in ("vocabulary", "examples")):
            raise SystemExit("text_lstm has read other lines or words than Keras was given")
        if has_reached(report, target):
            return


def best_check(journal: Journal) -> Record | None:
    reports = journal.reports(KEY).get(KERAS)
    return min(reports[-1]["checks"], key=lambda check: check["loss"]) if reports else None


def is_xla_faster(journal: Journal) -> bool:
    results = journal.results(speed.key("text_lstm", "f32"))
    times = {side: result["seconds_per_step"] for side, result in results.items()}
    return bool(times.get("keras-xla", math.inf) < times.get("keras", 0))


def measure(
    journal: Journal, name: str, lines: Lines, budget_seconds: int, built: Programs
) -> None:
    print(f"The time to Keras's loss on {name}", flush=True)
    cut = len(lines) - round(HELD_OUT * len(lines))
    vocabulary = 1 + max(map(max, lines))
    text = json.dumps({"vocabulary": vocabulary, "train": lines[:cut], "validation": lines[cut:]})
    settings = {
        "name": name,
        "digest": hashlib.sha256(text.encode()).hexdigest(),
        "targets": sum(len(line) - 1 for line in lines),
        "vocabulary": vocabulary,
        "examples": len(lines),
        "steps_per_epoch": math.ceil(cut / BATCH_SIZE),
    }
    with tempfile.TemporaryDirectory() as folder:
        ids, words = Path(folder) / "ids.json", Path(folder) / "words.txt"
        ids.write_text(text)
        words.write_text("".join(" ".join(f"w{id}" for id in line) + "\n" for line in lines))
        flags = [f"--seconds={budget_seconds}", *["--compile"] * is_xla_faster(journal)]
        journal.run(KEY, settings, [script_runner(KERAS, "keras_text.py", str(ids), *flags)], 1)
        if target := best_check(journal):
            flags = [f"--data={words}", f"--validation={HELD_OUT}", "--device=cpu"]
            own = Runner(TEALIGHT, [built["text_lstm"], *flags])
            for recipe in RECIPES.values():
                train_to_target(journal, own, recipe, target)
    print(*blocks(journal), sep="\n", flush=True)


def blocks(journal: Journal) -> list[str]:
    target, reports = best_check(journal), journal.reports(KEY)
    if not target:
        return []
    settings, keras = journal.settings(KEY), reports[KERAS][-1]

    def row(title: str, epochs: float, loss: float, time: float, gain: str = "") -> list[str]:
        return [title, f"{epochs:.2f}", f"{loss:.3f}", seconds(time), gain]

    rows = [row("Keras, at its best", target["epochs"], target["loss"], target["seconds"])]
    for title, flags in RECIPES.items():
        names = (runner_name(steps, flags) for steps in step_counts(settings["steps_per_epoch"]))
        if runs := [reports[name][-1] for name in names if name in reports]:
            run = next((run for run in runs if has_reached(run, target)), runs[-1])
            gain = f"{target['seconds'] / run['seconds']:.1f}{TIMES}"
            rows.append(
                row(
                    title + ", before any step" * (run["steps"] == 0),
                    run["steps"] / settings["steps_per_epoch"],
                    run["validation"]["loss"],
                    run["seconds"],
                    gain if has_reached(run, target) else "Not reached",
                )
            )

    ending = "an epoch without a gain" if keras["has_converged"] else "its time ran out"
    setting = (
        f"The text is the first {settings['targets']:,} next words of "
        f"{literal(settings['name'])}, with a vocabulary of {settings['vocabulary']:,}. Keras "
        f"{keras['version']}, {'with' if keras['is_compiled'] else 'without'} XLA, ran "
        f"{keras['checks'][-1]['epochs']:.2f} epochs, until {ending}. {journal.machine}. tealight "
        f"at {journal.commits([KEY])}."
    )
    return [
        grid(["", "Epochs", "Validation loss", "Time", "Sooner than Keras"], rows),
        paragraph(setting),
    ]
