"""Writes two tiny tokenizers, and what transformers makes of them and of the templates beside them.

scripts/with-python python scripts/chat_fixtures.py
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer, PreTrainedTokenizerBase

FOLDER = Path(__file__).parent.parent / "tests/fixtures/chats"
SPECIAL = ["<s>", "</s>", "<|start|>", "<|end|>"]
CORPUS = [
    "Light the candle, and the wax melts.\n\n"
    "The wick burns  and the user sees the assistant light it.\n\n"
] * 9
TEXTS = [
    "The wax  melts.\n\n\n2025 wicks, don't they?",
    " caf\u00e9 cafe\u0301 \u8721\u70db \U0001f56f\ufe0f\t",
    "<s>the<|end|> wax <think>the</think>\n<|start|>the <|late|>",
]


def turns(*texts: str) -> list[dict[str, Any]]:
    return [
        {"role": ["user", "assistant"][index % 2], "content": text}
        for index, text in enumerate(texts)
    ]


PARAMETERS = {"z": [1.0, 1e-7, 2.5e20, -3, True, None], "a": {}, "list": []}
TOOL = {
    "function": {
        "name": "light",
        "about": "a < b & 'caf\u00e9' \"\U0001f56f\"\n",
        "parts": {"b": "it's", "a": 1},
    }
}
CALL = {"function": {"name": "light", "arguments": PARAMETERS}}
ROWS: dict[str, dict[str, Any]] = {
    "one round": {"messages": turns("Light the candle", "The wick burns.")},
    "system": {
        "messages": [
            {"role": "system", "content": "Be brief"},
            *turns("Wax?", "Soy", "Wick?", "Wood"),
        ]
    },
    "thoughts": {
        "messages": turns("Wax?", "<think>a\n</think>\nSoy", "Wick?", "<think>b</think>\nWood")
    },
    "reasoning": {
        "messages": [*turns("Wax?"), {"role": "assistant", "content": "Soy", "reasoning": "Cheap"}]
    },
    "tools": {
        "tools": [TOOL],
        "messages": [
            *turns(" Light it "),
            {"role": "assistant", "content": None, "tool_calls": [CALL, CALL]},
            {"role": "tool", "name": "light", "content": 'a "flame"'},
            {"role": "assistant", "content": "It burns.\n"},
        ],
    },
}
CASES = {
    "turns": ["one round", "system"],
    "thinking": ["one round", "thoughts", "reasoning"],
    "tools": ["system", "tools"],
    "brackets": ["one round", "system"],
}


def byte_level() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=310, special_tokens=SPECIAL, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(CORPUS + ["\n\n"] * 50, trainer)
    return tokenizer


def sentence_pieces() -> Tokenizer:
    """As Llama 2's: it adds a first space, splits no words, and has a token for each byte."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    tokens = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)]
    learner.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=320, special_tokens=tokens))
    merges = [tuple(merge) for merge in json.loads(learner.to_str())["model"]["merges"]]
    tokenizer = Tokenizer(models.BPE(learner.get_vocab(), merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [
        decoders.Replace("\u2581", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def save(tokenizer: Tokenizer, name: str) -> PreTrainedTokenizerBase:
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)]
    )
    late = {
        str(tokenizer.get_vocab_size()): {"content": "<|late|>", "special": True, "lstrip": True}
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": "</s>",
        "pad_token": "<|end|>",
        "added_tokens_decoder": late,
    }
    (FOLDER / name).mkdir(exist_ok=True)
    tokenizer.save(str(FOLDER / name / "tokenizer.json"), pretty=False)
    (FOLDER / name / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
    return AutoTokenizer.from_pretrained(FOLDER / name)


def encoded(tokenizer: PreTrainedTokenizerBase, text: str) -> dict[str, Any]:
    found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    offsets = [[len(text[:end].encode()) for end in ends] for ends in found.offset_mapping]
    decoded = tokenizer.decode(found.input_ids, skip_special_tokens=True)
    return {"text": text, "ids": found.input_ids, "offsets": offsets, "decoded": decoded}


def rendered(tokenizer: PreTrainedTokenizerBase, template: str, name: str) -> dict[str, Any]:
    """The text before each answer, and the text with it."""
    row, source = ROWS[name], (FOLDER / "templates" / f"{template}.jinja").read_text()

    def text(count: int, is_prompt: bool) -> object:
        options = {"chat_template": source, "add_generation_prompt": is_prompt, "tokenize": False}
        return tokenizer.apply_chat_template(
            row["messages"][:count], tools=row.get("tools"), **options
        )

    answers = [index for index, turn in enumerate(row["messages"]) if turn["role"] == "assistant"]
    texts = [[text(index, True), text(index + 1, False)] for index in answers]
    return {"template": template, "row": json.dumps(row), "answers": texts}


def main() -> None:
    tokenizers = {"bytes": save(byte_level(), "bytes"), "pieces": save(sentence_pieces(), "pieces")}
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromisoformat("2026-03-07")
        chats = [
            rendered(tokenizers["bytes"], template, row)
            for template, rows in CASES.items()
            for row in rows
        ]
    texts = {
        name: [encoded(tokenizer, text) for text in TEXTS] for name, tokenizer in tokenizers.items()
    }
    (FOLDER / "expected.json").write_text(json.dumps({"texts": texts, "chats": chats}) + "\n")


if __name__ == "__main__":
    main()
