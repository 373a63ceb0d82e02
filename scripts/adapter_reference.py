"""Adapters and merged decoders in PEFT and transformers.

fixtures          writes tests/fixtures/adapters: PEFT's own folders, with their logits
logits FOLDER...  opens each adapter or merged model, and prints its logits as a line of JSON
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from torch.nn import Module
from transformers import AutoModelForCausalLM

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
IDS = [5, 300, 17, 42, 42, 199, 7, 88, 260]
# The base in tests/fixtures/decoders, and PEFT's options.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "rslora": ("llama", {"target_modules": ["k_proj", "up_proj"], "use_rslora": True}),
    "tied": ("qwen2", {"modules_to_save": ["embed_tokens", "norm"], "ensure_weight_tying": True}),
    "head": ("qwen2", {"target_modules": ["lm_head"]}),
    "bias": ("llama-biased", {"bias": "lora_only"}),
    "pickled": ("mistral", {"layers_to_transform": [1]}),
}
REFUSED = ["head", "bias"]


def last_logits(model: Module) -> list[float]:
    with torch.no_grad():
        logits = model(torch.tensor([IDS]), use_cache=False).logits
    return [float(own) for own in logits[0, -1]]


def base(family: str) -> Module:
    folder = FIXTURES / "decoders" / family
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def write_adapter(folder: Path, family: str, options: dict[str, Any]) -> None:
    config = LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, **options)
    model = get_peft_model(base(family), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    config.base_model_name_or_path = family
    is_safe = folder.name != "pickled"
    model.bfloat16().save_pretrained(folder, is_safe, save_embedding_layers=False)
    (folder / "README.md").unlink()
    if folder.name not in REFUSED:
        logits = last_logits(PeftModel.from_pretrained(base(family), folder))
        (folder / "logits.json").write_text(json.dumps([round(own, 6) for own in logits]) + "\n")


def load(folder: Path) -> Module:
    """A merged model gets the type that its own configuration names."""
    if (folder / "adapter_config.json").exists():
        return AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return AutoModelForCausalLM.from_pretrained(folder)


def main() -> None:
    torch.manual_seed(0)
    match sys.argv[1:]:
        case ["fixtures"]:
            shutil.rmtree(FIXTURES / "adapters", ignore_errors=True)
            for name, (family, options) in ADAPTERS.items():
                write_adapter(FIXTURES / "adapters" / name, family, options)
        case ["logits", *folders]:
            for folder in folders:
                print(json.dumps(last_logits(load(Path(folder)))))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
