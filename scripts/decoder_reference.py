"""Makes tests/fixtures/pytorch/decoders.safetensors: outputs and gradients of today's layers.

Needs PyTorch and transformers. Sequences go through one at a time, so that nothing is padded.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModel
from transformers.models.gptj import modeling_gptj as gptj

FILE = Path(__file__).parent.parent / "tests/fixtures/pytorch/decoders.safetensors"
LENGTHS = [9, 1, 5]
WIDTH = 16
SIZES = {
    "vocab_size": 4,
    "hidden_size": WIDTH,
    "intermediate_size": 10,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA_3_POSITIONS = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES: dict[str, dict[str, object]] = {
    "llama": {"rope_parameters": LLAMA_3_POSITIONS},
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}},
    "qwen3": {"head_dim": 6},
    "gemma3_text": {"head_dim": 6, "sliding_window": 3, "query_pre_attn_scalar": 4},
}


def family(name: str) -> dict[str, Tensor]:
    """One block: its weights, input, output, and the gradients for the upstream gradient."""
    model = AutoModel.from_config(AutoConfig.for_model(name, **SIZES, **FAMILIES[name]))
    model.norm = torch.nn.Identity()
    weights = dict(model.layers[0].named_parameters())
    for weight in weights.values():
        torch.nn.init.normal_(weight, std=0.4)
    tokens = torch.randn(sum(LENGTHS), WIDTH, requires_grad=True)
    outputs = [
        model(inputs_embeds=part[None]).last_hidden_state[0] for part in tokens.split(LENGTHS)
    ]
    results = differentiated(torch.cat(outputs), {"input": tokens, **weights})
    return results | ({"frequencies": model.rotary_emb.inv_freq} if name == "llama" else {})


def differentiated(output: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    upstream = torch.randn_like(output)
    gradients = torch.autograd.grad(output, list(inputs.values()), upstream)
    named = {f"{name}.gradient": value for name, value in zip(inputs, gradients, strict=True)}
    return inputs | named | {"output": output, "upstream": upstream}


def biased_attention() -> dict[str, Tensor]:
    """As in T5: one bias for all sequences, and a stated scale."""
    queries, keys, values = (
        torch.randn(sum(LENGTHS), heads, 3, requires_grad=True) for heads in (4, 2, 2)
    )
    bias = torch.randn(4, max(LENGTHS), max(LENGTHS), requires_grad=True)
    outputs = []
    for parts in zip(*(whole.split(LENGTHS) for whole in (queries, keys, values)), strict=True):
        heads_first, own = [part.transpose(0, 1) for part in parts], slice(len(parts[0]))
        output = scaled_dot_product_attention(
            *heads_first, bias[:, own, own], scale=1.0, enable_gqa=True
        )
        outputs.append(output.transpose(0, 1))
    inputs = {"queries": queries, "keys": keys, "values": values, "bias": bias}
    return {
        name: tensor if name.startswith("bias") else tensor.flatten(1)
        for name, tensor in differentiated(torch.cat(outputs), inputs).items()
    }


def interleaved_positions() -> dict[str, Tensor]:
    """As in GPT-J: 8 of each head's 10 features, for one token at each of three positions."""
    heads = torch.randn(1, 3, 2, 10)
    sines, cosines = gptj.create_sinusoidal_positions(20_001, 8)[None, [0, 1000, 20_000]].chunk(
        2, -1
    )
    turned = gptj.apply_rotary_pos_emb(heads[..., :8], sines, cosines)
    output = torch.cat([turned, heads[..., 8:]], -1)
    return {"input": heads.reshape(3, 20), "output": output.reshape(3, 20)}


def main() -> None:
    torch.manual_seed(0)
    cases = {name: family(name) for name in FAMILIES}
    cases |= {"bias": biased_attention(), "interleaved": interleaved_positions()}
    tensors = {
        f"{case}.{name}": tensor.detach().contiguous().clone()
        for case, own in cases.items()
        for name, tensor in own.items()
    }
    save_file(tensors, FILE)


if __name__ == "__main__":
    main()
