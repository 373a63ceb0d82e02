"""Prints, as one JSON list, the scores that transformers' pipeline gives each text and label.

scripts/with-python python scripts/classifier_scores.py '["a text"]' FOLDER...
"""

import json
import sys
from typing import Any

from transformers import pipeline


def main() -> None:
    texts, scores = json.loads(sys.argv[1]), []
    for folder in sys.argv[2:]:
        classifier: Any = pipeline("text-classification", folder, top_k=None)
        ids = classifier.model.config.label2id
        for labels in classifier(texts):
            scores += [own["score"] for own in sorted(labels, key=lambda own: ids[own["label"]])]
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
