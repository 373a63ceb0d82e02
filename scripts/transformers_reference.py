"""What `transformers` and PEFT compute, for tests/question_answering to compare with.

    fixtures                              remakes the tiny models in tests/fixtures/transformers
    reference MODEL HEAD QUESTIONS OUT    logits, every gradient and the losses of 10 updates
    answers FOLDER QUESTIONS              a saved model's answers, or an adapter's, as JSON
    logits FOLDER HEAD QUESTIONS          the first batch's logits, for the model and its adapter

Needs PyTorch, transformers and PEFT. HEAD is `span` or `class`; QUESTIONS is SQuAD's JSON.
"""

import json
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel as Model
from transformers import PreTrainedTokenizerBase as Tokenizer

ROOT = Path(__file__).parent.parent
BATCH_SIZE = 4
UPDATES = 10
WARM_UP = 2
CLASSES = 3
MAX_LENGTH = 384
MAX_ANSWER_TOKENS = 30
LEARNING_RATE = 5e-5
# At the usual rate a tiny model hardly moves, and a wrong update would not show.
TINY_LEARNING_RATE = 1e-2
HEADS: dict[str, Any] = {
    "span": transformers.AutoModelForQuestionAnswering,
    "class": transformers.AutoModelForSequenceClassification,
}


@dataclass
class Window:
    """`[CLS] question [SEP] part of the context [SEP]`."""

    ids: list[int]
    context_start: int
    characters: list[tuple[int, int]]
    span: tuple[int, int]


def read_questions(path: str | Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for article in json.loads(Path(path).read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            yield from ((paragraph["context"], question) for question in paragraph["qas"])


def cut(
    model: Model, tokenizer: Tokenizer, context: str, question: dict[str, Any]
) -> Iterator[Window]:
    """Windows as long as the model allows, which overlap by a third."""
    length = min(MAX_LENGTH, model.config.max_position_embeddings)
    asked = tokenizer(question["question"].strip())["input_ids"]
    read = tokenizer(context, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, characters = read["input_ids"], read["offset_mapping"]
    answer = question["answers"][0]
    start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"])
    tokens = [
        place for place, (left, right) in enumerate(characters) if left < end and right > start
    ]
    room, overlap = length - len(asked) - 1, length // 3
    for first in range(0, max(1, len(ids) - overlap), room - overlap):
        part, shift = slice(first, first + room), len(asked) - first
        is_inside = part.start <= tokens[0] and tokens[-1] < part.stop
        span = (tokens[0] + shift, tokens[-1] + shift) if is_inside else (0, 0)
        yield Window(asked + ids[part] + asked[-1:], len(asked), characters[part], span)


def forward(model: Model, windows: list[Window]) -> tuple[Any, Tensor]:
    """The model's output on a padded batch, and the mask of real tokens."""
    ids = pad_sequence([torch.tensor(window.ids) for window in windows], batch_first=True)
    places = torch.arange(ids.shape[1])
    is_token = torch.stack([places < len(window.ids) for window in windows])
    inputs = {"input_ids": ids, "attention_mask": is_token.long()}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = torch.stack(
            [places >= own.context_start for own in windows]
        ).long()
    return model(**inputs), is_token


def score(model: Model, head: str, windows: list[Window]) -> tuple[Tensor, Tensor]:
    """The logits without padding, and the mean loss. A window's class follows from its length."""
    output, is_token = forward(model, windows)
    if head == "class":
        classes = torch.tensor([len(window.ids) % CLASSES for window in windows])
        return output.logits, cross_entropy(output.logits, classes)
    logits = torch.stack([output.start_logits, output.end_logits], -1)
    # The loss of `transformers` counts the padding, and so depends on the batch's longest window.
    masked = logits.masked_fill(~is_token[..., None], -torch.inf)
    return logits[is_token], cross_entropy(masked, torch.tensor([own.span for own in windows]))


def reference(name: str, head: str, questions: str, out: str, rate: float = LEARNING_RATE) -> None:
    torch.manual_seed(0)
    options = {"num_labels": CLASSES} if head == "class" else {}
    model, loading = HEADS[head].from_pretrained(name, output_loading_info=True, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    parameters = dict(model.eval().named_parameters())
    saved = {f"initial.{key}": parameters[key].detach().clone() for key in loading["missing_keys"]}

    groups = [
        {"params": [own for own in parameters.values() if own.ndim > 1]},
        {"params": [own for own in parameters.values() if own.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / WARM_UP, (UPDATES - done) / (UPDATES - WARM_UP))
    )
    windows = (own for pair in read_questions(questions) for own in cut(model, tokenizer, *pair))
    losses = []
    for update in range(UPDATES):
        logits, loss = score(model, head, list(islice(windows, BATCH_SIZE)))
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        for (key, parameter), gradient in zip(parameters.items(), gradients, strict=True):
            parameter.grad = gradient.clone()
            saved.setdefault(f"gradient.{key}", gradient)
        saved.setdefault("logits", logits.detach())
        nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        print(f"update {update + 1}: loss {losses[-1]:.6f}", file=sys.stderr)
    saved |= {"losses": torch.tensor(losses), "learning_rate": torch.tensor([rate])}
    save_file({key: tensor.contiguous() for key, tensor in saved.items()}, out)


def load_whole(name: str, head: str = "span") -> Model:
    model, loading = HEADS[head].from_pretrained(name, output_loading_info=True)
    if any(loading.values()):
        sys.exit(f"{name} does not load cleanly: {loading}")
    return model


def load_adapted(folder: str, head: str = "span") -> Model:
    base = HEADS[head].from_pretrained(PeftConfig.from_pretrained(folder).base_model_name_or_path)
    # The adapters are in place there too, and PEFT's wrapper drops BERT's `token_type_ids`.
    model: Any = PeftModel.from_pretrained(base, folder).get_base_model()
    return model


def first_logits(model: Model, tokenizer: Tokenizer, head: str, questions: str | Path) -> Tensor:
    windows = (own for pair in read_questions(questions) for own in cut(model, tokenizer, *pair))
    first = list(islice(windows, BATCH_SIZE))
    if head == "class":
        return torch.as_tensor(forward(model.eval(), first)[0].logits).detach()
    return score(model.eval(), head, first)[0].detach()


def saved_logits(folder: str, head: str, questions: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    models = [load_whole(folder, head), load_adapted(f"{folder}/adapter", head)]
    found = [first_logits(model, tokenizer, head, questions) for model in models]
    print(json.dumps([logits.flatten().tolist() for logits in found]))


def answer(
    model: Model, tokenizer: Tokenizer, context: str, question: dict[str, Any]
) -> tuple[float, str]:
    """The score and the text of the best span in any window."""
    spans = []
    for window in cut(model, tokenizer, context, question):
        logits = score(model, "span", [window])[0][window.context_start : -1]
        sums = logits[:, None, 0] + logits[None, :, 1]
        is_span = torch.ones_like(sums).triu().tril(MAX_ANSWER_TOKENS - 1).bool()
        first, last = divmod(int(sums.masked_fill(~is_span, -torch.inf).argmax()), len(sums))
        text = context[window.characters[first][0] : window.characters[last][1]]
        spans.append((float(sums[first, last]), text))
    return max(spans, key=lambda span: span[0])


def answers(folder: str, questions: str) -> None:
    # On a busy machine, threads that wait for each other make these small ops many times slower.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    name = folder
    if Path(folder, "adapter_config.json").exists():
        name = str(PeftConfig.from_pretrained(folder).base_model_name_or_path)
        model = load_adapted(folder)
    else:
        model = load_whole(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    found = [answer(model.eval(), tokenizer, *pair) for pair in read_questions(questions)]
    print(json.dumps(found))


def perturb(model: nn.Module) -> None:
    """Moves the trained weights, so that no bias is zero and no norm's scale is one."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.3 * torch.randn_like(parameter))


def peft_fixture(folder: Path, questions: Path) -> None:
    """An adapter that PEFT wrote, and the logits of the first batch with it."""
    options = LoraConfig(
        r=2, lora_alpha=6, target_modules=["q_lin", "lin1"], task_type="QUESTION_ANS"
    )
    model: Any = get_peft_model(HEADS["span"].from_pretrained(folder), options)
    perturb(model)
    # Otherwise PEFT stores the full path.
    model.peft_config["default"].base_model_name_or_path = None
    model.base_model.model.name_or_path = folder.name
    model.save_pretrained(folder / "peft", save_embedding_layers=False)
    (folder / "peft/README.md").unlink(missing_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = first_logits(model, tokenizer, "span", questions)
    save_file({"logits": logits}, folder / "peft/logits.safetensors")


def pickled_fixtures(folder: Path) -> None:
    """Tensors of several types and strides, in each format of `torch.save`."""
    plain = torch.arange(6.0).reshape(2, 3)
    tensors = OrderedDict(
        plain=plain,
        half=plain.half(),
        parameter=nn.Parameter(plain.double()),
        transposed=plain.T,
        second_row=plain[1],
        with_gaps=plain[:, ::2],
        ids=torch.arange(4).expand(1, -1),
        wide=(torch.arange(21_000) % 251).bfloat16().reshape(7000, 3).T,
    )
    folder.mkdir(exist_ok=True)
    torch.save(tensors, folder / "archive.bin")
    torch.save(tensors, folder / "protocol4.bin", pickle_protocol=4)
    torch.save(tensors, folder / "stream.bin", _use_new_zipfile_serialization=False)


def fixtures() -> None:
    questions, root = ROOT / "examples/data/questions.json", ROOT / "tests/fixtures/transformers"
    text = " ".join(f"{context} {own['question']}" for context, own in read_questions(questions))
    common = Counter(re.findall(r"\w+|[^\w\s]", text.lower())).most_common(122)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *(word for word, _ in common)]
    shared: dict[str, Any] = {"vocab_size": len(words), "max_position_embeddings": 30}
    sizes: dict[str, dict[str, Any]] = {
        "distilbert": {"dim": 8, "n_heads": 2, "n_layers": 2, "hidden_dim": 12},
        "bert": {
            "hidden_size": 8,
            "num_attention_heads": 2,
            "num_hidden_layers": 2,
            "intermediate_size": 12,
        },
    }
    for family, own in sizes.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **shared, **own)
        auto: Any = transformers.AutoModelForMaskedLM
        model, folder = auto.from_config(config), root / family
        perturb(model)
        model.save_pretrained(folder)
        (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
        for head in HEADS:
            out = folder / f"{head}.safetensors"
            reference(str(folder), head, str(questions), str(out), TINY_LEARNING_RATE)
    peft_fixture(root / "distilbert", questions)
    pickled_fixtures(root / "pickled")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["reference", model_name, head_name, questions_path, out_path] if head_name in HEADS:
            reference(model_name, head_name, questions_path, out_path)
        case ["answers", folder_path, questions_path]:
            answers(folder_path, questions_path)
        case ["logits", folder_path, head_name, questions_path] if head_name in HEADS:
            saved_logits(folder_path, head_name, questions_path)
        case _:
            sys.exit(__doc__)
