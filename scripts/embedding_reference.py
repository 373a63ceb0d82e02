"""Writes tests/fixtures/embeddings.json: what sentence-transformers makes of tiny encoders.

Run it from the repository's root. Given a folder and texts, it prints their vectors instead.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer

FIXTURES = Path("tests/fixtures")
TEXTS = ["Who Won the race?", "bell", "the captain drew the map " * 12]
MATCHES = ["mara won it", "the bell was in the mill", "a map of the town"]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"prompts": {"query": "who wrote: ", "document": ""}}


def files(pooling: dict[str, Any], count: int, **others: object) -> dict[str, Any]:
    modules = [("Transformer", ""), ("Pooling", "pool"), ("Normalize", "unit")][:count]
    return {
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": path,
                "type": f"sentence_transformers.models.{own}",
            }
            for at, (own, path) in enumerate(modules)
        ],
        "pool/config.json": {"word_embedding_dimension": 8, **pooling},
        **{f"{name}.json": settings for name, settings in others.items()},
    }


CASES = {
    "plain": ("transformers/bert", {}),
    "short": (
        "transformers/distilbert",
        files({"pooling_mode_mean_tokens": True}, 3, sentence_bert_config={"max_seq_length": 12}),
    ),
    "every pooling": (
        "transformers/bert",
        files({"pooling_mode": MODES[::-1]}, 2, config_sentence_transformers=PROMPTS),
    ),
    "without the prompt": (
        "transformers/bert",
        files(
            {"pooling_mode": MODES, "include_prompt": False},
            3,
            config_sentence_transformers={**PROMPTS, "default_prompt_name": "query"},
        ),
    ),
    "lower case": (
        "encoders/roberta",
        files(
            {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True},
            2,
            sentence_bert_config={"max_seq_length": 20, "do_lower_case": True},
        ),
    ),
}


def rounded(vectors: torch.Tensor) -> list[list[float]]:
    return [[round(value, 6) for value in vector] for vector in vectors.tolist()]


def case(base: str, own_files: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(FIXTURES / base, folder, dirs_exist_ok=True)
        for name, settings in own_files.items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_text(json.dumps(settings))
        model = SentenceTransformer(folder, device="cpu")
        queries = model.encode_query(TEXTS, convert_to_tensor=True)
        matches = model.encode_document(MATCHES, convert_to_tensor=True)
        cosines = torch.cosine_similarity(queries[:, None], matches[None], dim=2)
        return {
            "base": base,
            "files": own_files,
            "default": rounded(model.encode(TEXTS, convert_to_tensor=True)),
            "queries": rounded(queries),
            "loss": torch.nn.functional.cross_entropy(20 * cosines, torch.arange(3)).item(),
        }


def main() -> None:
    if len(sys.argv) > 1:
        model = SentenceTransformer(sys.argv[1], device="cpu")
        print(json.dumps(rounded(model.encode_query(sys.argv[2:], convert_to_tensor=True))))
        return
    cases = {name: case(*parts) for name, parts in CASES.items()}
    stored = {"texts": TEXTS, "matches": MATCHES, "cases": cases}
    (FIXTURES / "embeddings.json").write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    main()
