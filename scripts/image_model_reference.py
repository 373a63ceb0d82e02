"""What `timm` and `transformers` compute with image classifiers, for tests/vision.

    fixtures              remakes the tiny models in tests/fixtures/image_models
    reference OUT MODEL.. writes OUT/N.safetensors for the Nth model: a hub's name gets logits,
                          gradients and running statistics, and a saved folder logits and labels

Needs PyTorch, timm, transformers and PEFT.
"""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

ROOT = Path(__file__).parent.parent
CLASSES = ["ant", "bee", "cat"]
# Only so many evenly spread elements of a gradient are stored, with the norm of all.
SAMPLED = 64
CLASSIFIER: Any = transformers.AutoModelForImageClassification

TIMM: dict[str, tuple[str, dict[str, Any]]] = {
    "timm-basic": ("resnet18", {"layers": [1, 2, 1, 1], "channels": [4, 4, 6, 8]}),
    "timm-resnext": (
        "resnext50_32x4d",
        {"layers": [1, 1, 2, 1], "channels": [2, 2, 3, 4], "cardinality": 2, "base_width": 96},
    ),
}
RESNETS: dict[str, dict[str, Any]] = {
    "resnet-basic": {"layer_type": "basic", "hidden_sizes": [5, 6], "depths": [2, 1]},
    "resnet-bottleneck": {
        "hidden_sizes": [12, 18],
        "depths": [1, 2],
        "hidden_act": "silu",
        "downsample_in_first_stage": True,
        "downsample_in_bottleneck": True,
    },
}
VIT = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 12}


def pattern(*shape: int) -> torch.Tensor:
    """The images of `models::pattern` in the tests."""
    index = torch.arange(torch.Size(shape).numel())
    return ((index * index % 1009 * 31 + index * 7) % 251 / 125 - 1).float().reshape(shape)


def logits_of(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    output = model(images)
    return getattr(output, "logits", output)


def published_name(name: str) -> str:
    """`transformers` renames a ViT's layers as it loads them."""
    for loaded, published in {
        "timm_model.": "",
        "vit.layers": "vit.encoder.layer",
        "q_proj": "attention.query",
        "k_proj": "attention.key",
        "v_proj": "attention.value",
        "o_proj": "output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }.items():
        name = name.replace(loaded, published)
    return name


def one_step(model: torch.nn.Module, images: torch.Tensor) -> dict[str, Any]:
    """Example N has class N modulo 3, and the loss is the mean."""
    found = {"logits": logits_of(model.eval(), images).detach()}
    logits = logits_of(model.train(), images)
    torch.nn.functional.cross_entropy(logits, torch.arange(len(images)) % 3).backward()
    found["training_logits"] = logits.detach()
    for name, parameter in model.named_parameters():
        gradient = parameter.grad.flatten()
        sample = gradient[:: -(-len(gradient) // SAMPLED)]
        found[published_name(name)] = torch.cat([gradient.double().norm()[None], sample])
    found |= {published_name(name): buffer for name, buffer in model.named_buffers()}
    return {name: tensor.float().contiguous() for name, tensor in found.items()}


def randomised(model: torch.nn.Module) -> torch.nn.Module:
    """No norm is left as the identity, and every value is one that float16 can hold."""
    for name, tensor in model.state_dict().items():
        if name.endswith("num_batches_tracked"):
            tensor.fill_(7)
        elif name.endswith("running_var") or (name.endswith("weight") and tensor.dim() == 1):
            tensor.copy_(torch.rand_like(tensor).add(0.5).half())
        else:
            deviation = 0.3 if tensor.dim() in (1, 3) else 1.2 * tensor[0].numel() ** -0.5
            tensor.copy_(torch.randn_like(tensor).mul(deviation).half())
    return model


def fixtures() -> None:
    root, images = ROOT / "tests/fixtures/image_models", pattern(4, 3, 45, 38).double()
    labels = {"id2label": dict(enumerate(CLASSES))}
    torch.manual_seed(0)
    for name, (architecture, arguments) in TIMM.items():
        model = randomised(timm.create_model(architecture, num_classes=3, **arguments))
        model.pretrained_cfg = {"architecture": architecture, "input_size": (3, 32, 32)}
        model.pretrained_cfg |= {"crop_pct": 0.95, "interpolation": "bicubic"}
        timm.models.save_for_hf(
            model.half(), root / name, {"label_names": CLASSES}, arguments, safe_serialization=True
        )
        save_file(one_step(model.double(), images), root / name / "reference.safetensors")
    for name, settings in RESNETS.items():
        config = transformers.ResNetConfig(embedding_size=5, **settings, **labels)
        model = randomised(CLASSIFIER.from_config(config))
        model.save_pretrained(root / name)
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(root / name)
        maps = model.double().eval()(images, output_hidden_states=True).hidden_states[1:]
        found = {f"map.{index}": own[:1].detach().float() for index, own in enumerate(maps)}
        save_file(found | one_step(model, images), root / name / "reference.safetensors")

    # The patches leave a margin, and are not square.
    config = transformers.ViTConfig(image_size=[32, 30], patch_size=[8, 7], **VIT, **labels)
    model, images = randomised(CLASSIFIER.from_config(config)), pattern(4, 3, 32, 30).double()
    bare = transformers.ViTModel(config)
    bare.load_state_dict(model.vit.state_dict(), strict=False)
    model.save_pretrained(root / "vit")
    bare.save_pretrained(root / "vit-bare", save_original_format=False)
    for name in ["vit", "vit-bare"]:
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 30})
        processor.save_pretrained(root / name)
    tokens = model.double().vit(images).last_hidden_state.detach().float()
    found = {"map.0": tokens[:1, 1:].mT.contiguous(), "features": tokens[:, 0].contiguous()}
    save_file(found | one_step(model, images), root / "vit" / "reference.safetensors")


def reference(name: str, out: Path) -> None:
    model, loading = CLASSIFIER.from_pretrained(name, output_loading_info=True, dtype="float32")
    assert not any(loading.values()), (name, loading)
    page = Image.open(ROOT / "docs/how-to/report.png").convert("RGB")
    pictures = [page, page.crop((0, page.height // 4, page.width // 2, page.height // 2))]
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    images, folder = processor(pictures, return_tensors="pt").pixel_values, Path(name)
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    out.with_suffix(".json").write_text(json.dumps(labels))
    if not folder.is_dir():
        # In flat areas, rounding would decide many ReLUs and max pools at once.
        images = images + pattern(*images.shape)
        dtype = torch.float32 if model.config.model_type == "vit" else torch.float64
        save_file({"images": images} | one_step(model.to(dtype), images.to(dtype)), out)
        return

    others = []
    if hasattr(model, "timm_model"):
        others.append(timm.create_model(f"local-dir:{name}", pretrained=True))
    if (folder / "adapter").is_dir():
        base = peft.PeftConfig.from_pretrained(folder / "adapter").base_model_name_or_path
        base = CLASSIFIER.from_pretrained(
            base, num_labels=len(labels), ignore_mismatched_sizes=True
        )
        others.append(peft.PeftModel.from_pretrained(base, folder / "adapter"))
    with torch.no_grad():
        logits = logits_of(model.eval(), images)
        for other in others:
            torch.testing.assert_close(logits_of(other.eval(), images), logits, atol=1e-4, rtol=0)
    save_file({"images": images, "logits": logits}, out)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["reference", out_path, *names]:
            for number, model_name in enumerate(names):
                reference(model_name, Path(out_path) / f"{number}.safetensors")
        case _:
            sys.exit(__doc__)
