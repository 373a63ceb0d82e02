"""What `transformers` computes with each head of an encoder, for tests/encoder_jobs.

    fixtures              remakes the tiny RoBERTa and XLM-RoBERTa in tests/fixtures/encoders
    reference MODEL OUT   writes inputs.json and logits.safetensors for any encoder into OUT

Needs PyTorch and transformers.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

ROOT = Path(__file__).parent.parent
HEADS: dict[str, Any] = {
    "bare": transformers.AutoModel,
    "class": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "span": transformers.AutoModelForQuestionAnswering,
}
QUESTION = "Who won?"
CONTEXT = "Zoë won the 東京 race."
# The shortest text, a pair, and a text that is cut to the model's limit.
TEXTS = [["a"], [QUESTION, CONTEXT], [f"{CONTEXT} It was in 1905, or so. " * 60]]


def reference(name: str, out: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(name)
    limit = config.max_position_embeddings - config.pad_token_id - 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(*texts, truncation=True, max_length=limit)["input_ids"] for texts in TEXTS]
    saved = {}
    for head, auto in HEADS.items():
        torch.manual_seed(0)
        labels = 2 if head == "span" else 3
        model, loading = auto.from_pretrained(name, output_loading_info=True, num_labels=labels)
        for key, parameter in model.eval().named_parameters():
            if key in loading["missing_keys"] and head != "bare":
                saved[f"{head}.{key}"] = parameter.normal_(0, config.hidden_size**-0.5).clone()
        outputs = [model(torch.tensor([ids])).to_tuple() for ids in inputs]
        found = [torch.stack(own, -1) if head == "span" else own[0] for own in outputs]
        saved[head] = torch.cat([own.flatten() for own in found])
    save_file(saved, out / "logits.safetensors")
    pair = tokenizer(QUESTION, CONTEXT, return_offsets_mapping=True)
    offsets = zip(pair["offset_mapping"], pair.sequence_ids(), strict=True)
    context = [[place, CONTEXT[a:b]] for place, ((a, b), text) in enumerate(offsets) if text == 1]
    described = {"texts": TEXTS, "ids": inputs, "limit": limit, "context": context}
    (out / "inputs.json").write_text(json.dumps(described) + "\n", encoding="utf-8")


def byte_level(text: str) -> Tokenizer:
    """Its pad id is 3, where most models have 1."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    special = ["<s>", "<unk>", "</s>", "<pad>", "<mask>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=360, special_tokens=special, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def unigram(text: str) -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram())
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer = trainers.UnigramTrainer(vocab_size=160, special_tokens=special, unk_token="<unk>")
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def fixtures() -> None:
    articles = json.loads((ROOT / "examples/data/questions.json").read_text(encoding="utf-8"))
    contexts = [own["context"] for article in articles["data"] for own in article["paragraphs"]]
    text = " ".join([*contexts, *[QUESTION] * 9])
    for family, tokenizer in {"roberta": byte_level(text), "xlm-roberta": unigram(text)}.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            family,
            vocab_size=tokenizer.get_vocab_size(),
            pad_token_id=tokenizer.token_to_id("<pad>"),
            max_position_embeddings=42,
            type_vocab_size=1,
            layer_norm_eps=1e-5,
            hidden_size=8,
            num_attention_heads=2,
            num_hidden_layers=2,
            intermediate_size=12,
        )
        auto: Any = transformers.AutoModelForMaskedLM
        model, folder = auto.from_config(config), ROOT / "tests/fixtures/encoders" / family
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        model.save_pretrained(folder)
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        reference(str(folder), folder)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["reference", model_name, out_path]:
            reference(model_name, Path(out_path))
        case _:
            sys.exit(__doc__)
