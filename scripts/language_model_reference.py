"""What transformers and PEFT compute for decoders, in float32.

  fixtures          writes tests/fixtures/decoders: a tiny model of each family, with its results
  results MODEL OUT writes the results of any model, by its name or folder, to the file OUT
  logits FOLDER...  writes each model's logits after the first sequence to its logits.safetensors

Sequences go through one at a time, so that nothing is padded.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

FIXTURES = Path(__file__).parent.parent / "tests/fixtures/decoders"
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CORPUS = """system user assistant
Play some jazz. What is the weather like today? It is sunny, and the wind is light.
The wick is short and the flame is tall. Yes. No. Hello there, thank you for the answer.
"""
TEMPLATE = """{% for turn in messages %}
{{ '<|im_start|>' ~ turn.role }}
{{ turn.content ~ '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}
{{ '<|im_start|>assistant' }}
{% endif %}
"""
SIZES = {
    # Ten more rows than the tokenizer has ids, as in Qwen.
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
LLAMA_3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = "original_max_position_embeddings"
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {
        "rms_norm_eps": 1e-2,
        "rope_parameters": LLAMA_3 | {"rope_theta": 500.0, "factor": 32.0, ORIGINAL: 64},
    },
    "mistral": {"sliding_window": 5, "head_dim": 16},
    "qwen2": {"tie_word_embeddings": True, "rope_theta": 100.0},
    "qwen3": {"tie_word_embeddings": True, "head_dim": 16},
    "gemma3": {
        "model_type": "gemma3_text",
        "head_dim": 16,
        "query_pre_attn_scalar": 6,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_theta": 1000.0,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "llama-biased": {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "tie_word_embeddings": True,
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu",
    },
}
YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 128}
# A family, and changes to its config.json. A key whose value is "absent" is removed.
VARIANTS: list[tuple[str, dict[str, Any]]] = [
    ("llama", {"rope_parameters": "absent", "rms_norm_eps": "absent", "head_dim": "absent"}),
    ("llama", {"rope_parameters": "absent", "rope_theta": 500.0, "rope_scaling": YARN}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 2}, "rope_theta": 30}),
    ("llama", {"rope_parameters": YARN | {"attention_factor": 1.5, "truncate": False}}),
    ("llama", {"rope_parameters": YARN | {"mscale": 2, "mscale_all_dim": 1, "beta_fast": 8}}),
    ("llama", {"rope_parameters": LLAMA_3 | {"factor": 8.0}, ORIGINAL: 16}),
    ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    ("llama", {"hidden_act": "relu", "sliding_window": 3}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}),
    ("qwen2", {"layer_types": "absent", "sliding_window": 3, "max_window_layers": 1}),
    (
        "qwen3",
        {
            "layer_types": "absent",
            "use_sliding_window": True,
            "sliding_window": 3,
            "max_window_layers": 1,
        },
    ),
    ("gemma3", dict.fromkeys(["layer_types", "rope_parameters", "tie_word_embeddings"], "absent")),
    (
        "gemma3",
        {
            "layer_types": "absent",
            "rope_parameters": "absent",
            "query_pre_attn_scalar": "absent",
            "sliding_window_pattern": 2,
            "rope_theta": 300.0,
            "rope_local_base_freq": 20.0,
            "rope_scaling": YARN | {"rope_type": "yarn"},
        },
    ),
]
# The positions of published models, at their own head widths.
PUBLISHED: list[dict[str, Any]] = [
    {"head_dim": 64, "rope_theta": 5e5, "rope_scaling": LLAMA_3 | {"factor": 32.0, ORIGINAL: 8192}},
    {"head_dim": 128, "rope_theta": 5e5, "rope_scaling": LLAMA_3 | {"factor": 8.0, ORIGINAL: 8192}},
    {"head_dim": 128, "rope_theta": 1e6, "rope_scaling": YARN | {ORIGINAL: 32768}},
    {"head_dim": 256, "rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 8.0}},
]
LENGTHS = [29, 3, 5]
# The last rows of each sequence have targets.
TARGETS = 2
NEW_TOKENS = 10
RANK = 2


def write_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=310,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "pad_token": "<|im_end|>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_model(family: str) -> None:
    """The weights are large enough that a wrong scale, bias or position moves the logits."""
    options = {"model_type": family} | SIZES | FAMILIES[family]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**options))
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            # A smaller table, or a tied head would only ever repeat the last token.
            gain = 0.5 if "embed" in name else 1.5
            torch.nn.init.normal_(weight, std=gain * weight.shape[1] ** -0.5)
        else:
            torch.nn.init.normal_(weight, float("norm" in name and family != "gemma3"), 0.3)
    shard_size = "30KB" if family == "llama" else "1GB"
    model.bfloat16().save_pretrained(FIXTURES / family, max_shard_size=shard_size)
    write_tokenizer(FIXTURES / family)


def load(name: str | Path) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def sequences() -> list[Tensor]:
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(3, 310, [length], generator=generator) for length in LENGTHS]


def last_logits(model: PreTrainedModel, ids: Tensor, rows: int) -> Tensor:
    return model(ids[None], use_cache=False).logits[0, -rows:]


def greedy(model: PreTrainedModel, ids: Tensor) -> Tensor:
    for _ in range(NEW_TOKENS):
        ids = torch.cat([ids, last_logits(model, ids, 1).argmax(-1)])
    return ids[-NEW_TOKENS:]


def results(name: str | Path) -> dict[str, Tensor]:
    """Logits and greedy tokens, and then with adapters the summed loss and its gradients."""
    model, prompts = load(name), sequences()
    labels = torch.randint(3, 310, [TARGETS * len(prompts)])
    with torch.no_grad():
        found = {
            "lengths": torch.tensor(LENGTHS),
            "ids": torch.cat(prompts),
            "labels": labels,
            "logits": torch.cat([last_logits(model, ids, TARGETS) for ids in prompts]),
            "greedy": torch.stack([greedy(model, ids) for ids in prompts]),
        }
    lora = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = get_peft_model(model, lora)
    adapters = {
        name.removeprefix("base_model.model.").replace(".default", ""): weight
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    for own, weight in adapters.items():
        if "lora_B" in own:
            torch.nn.init.normal_(weight, std=0.05)
    logits = torch.cat([last_logits(model, ids, TARGETS) for ids in prompts])
    found["loss"] = cross_entropy(logits, labels, reduction="sum")
    found["loss"].backward()
    found |= adapters | {f"{own}.gradient": weight.grad for own, weight in adapters.items()}
    return {own: tensor.detach().float().contiguous() for own, tensor in found.items()}


def variant_logits(family: str, changes: dict[str, Any]) -> Tensor:
    folder = Path(shutil.copytree(FIXTURES / family, FIXTURES / "variant"))
    config = json.loads((folder / "config.json").read_text()) | changes
    config = {key: value for key, value in config.items() if value != "absent"}
    (folder / "config.json").write_text(json.dumps(config))
    logits = last_logits(load(folder), sequences()[0], 1).detach().clone()
    shutil.rmtree(folder)
    return logits


def frequencies(changes: dict[str, Any]) -> Tensor:
    options = SIZES | {"max_position_embeddings": 131_072} | json.loads(json.dumps(changes))
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **options))
    return model.model.rotary_emb.inv_freq.clone()


def write_fixtures() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    (FIXTURES / "results").mkdir(parents=True)
    for family in FAMILIES:
        write_model(family)
        save_file(results(FIXTURES / family), FIXTURES / f"results/{family}.safetensors")
    tensors = {f"variant.{at}": variant_logits(*own) for at, own in enumerate(VARIANTS)}
    tensors |= {f"frequencies.{at}": frequencies(own) for at, own in enumerate(PUBLISHED)}
    cases = json.dumps({"variants": VARIANTS, "published": PUBLISHED})
    save_file(tensors, FIXTURES / "results/variants.safetensors", {"cases": cases})


def main() -> None:
    torch.manual_seed(0)
    match sys.argv[1:]:
        case ["fixtures"]:
            write_fixtures()
        case ["results", model, out]:
            save_file(results(model), out)
        case ["logits", *folders]:
            for folder in folders:
                logits = last_logits(load(folder), sequences()[0], 1).detach().clone()
                save_file({"logits": logits}, Path(folder) / "logits.safetensors")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
