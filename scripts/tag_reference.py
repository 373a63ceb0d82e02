"""What seqeval and `transformers` make of tags, for tests/encoder_jobs.

    fixtures           remakes tests/fixtures/encoders/seqeval.json
    score RUN CONLL    a run's loss and F1 as JSON, for the model and for any adapter on its base

Needs seqeval, and for `score` PyTorch, transformers and PEFT.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

from seqeval.metrics import classification_report, f1_score

SCHEMES = [
    ["O", "O", "B-a", "I-a", "B-b-c", "I-b-c"],
    ["O", "I-a", "I-b"],
    ["O", *(f"{prefix}-{name}" for prefix in "BIES" for name in "ab")],
    ["O", "B", "I"],
    ["O"],
]


def fixtures() -> None:
    """Random tags, so that most sequences break their scheme."""
    chance, cases = random.Random(0), []
    for tags in SCHEMES:
        expected = [chance.choices(tags, k=chance.randint(1, 12)) for _ in range(30)]
        guesses = [*tags, "I-never"]
        found = [
            [tag if chance.random() < 0.7 else chance.choice(guesses) for tag in own]
            for own in expected
        ]
        report = classification_report(expected, found, output_dict=True, zero_division=0)
        scores = {
            name: [100 * float(own[key]) for key in ("precision", "recall", "f1-score")]
            for name, own in report.items()
            if name not in ("macro avg", "weighted avg")
        }
        lines = [[" ".join(own) for own in side] for side in (expected, found)]
        cases.append({"expected": lines[0], "found": lines[1], "scores": scores})
    path = Path(__file__).parent.parent / "tests/fixtures/encoders/seqeval.json"
    path.write_text(json.dumps(cases) + "\n", encoding="utf-8")


def score(run: str, conll: str) -> None:
    import torch
    import transformers
    from peft import PeftConfig, PeftModel

    torch.set_grad_enabled(False)
    auto: Any = transformers.AutoModelForTokenClassification
    model, loading = auto.from_pretrained(run, output_loading_info=True)
    if any(loading.values()):
        sys.exit(f"{run} does not load cleanly: {loading}")
    models, config, adapter = [model], model.config, f"{run}/adapter"
    if Path(adapter).exists():
        name = PeftConfig.from_pretrained(adapter).base_model_name_or_path
        base = auto.from_pretrained(name, num_labels=config.num_labels)
        models.append(PeftModel.from_pretrained(base, adapter))
    tokenizer = transformers.AutoTokenizer.from_pretrained(run, add_prefix_space=True)
    blocks = Path(conll).read_text(encoding="utf-8").strip().split("\n\n")
    texts = [[line.split() for line in block.split("\n")] for block in blocks]
    expected, results = [[tag for _, tag in text] for text in texts], []
    for own in models:
        logits = []
        for text in texts:
            words = [word for word, _ in text]
            inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
            first = [inputs.word_to_tokens(word).start for word in range(len(words))]
            logits.append(own.eval()(**inputs).logits[0, first])
        found = [[config.id2label[label] for label in text.argmax(1).tolist()] for text in logits]
        labels = torch.tensor([config.label2id[tag] for text in expected for tag in text])
        loss = torch.nn.functional.cross_entropy(torch.cat(logits), labels)
        results.append([loss.item(), 100 * float(f1_score(expected, found))])
    print(json.dumps(results))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["score", run_path, conll_path]:
            score(run_path, conll_path)
        case _:
            sys.exit(__doc__)
