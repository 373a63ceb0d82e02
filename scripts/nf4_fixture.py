"""Makes tests/fixtures/pytorch/nf4.json: some values, and what bitsandbytes' NF4 makes of them.

Needs PyTorch and bitsandbytes.
"""

import json
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit, get_4bit_type, quantize_4bit

PATH = Path(__file__).parent.parent / "tests/fixtures/pytorch/nf4.json"
BLOCK = 64


def main() -> None:
    torch.manual_seed(0)
    levels = get_4bit_type("nf4", device="cpu")
    middles = (levels[:-1] + levels[1:]) / 2
    beside = [torch.nextafter(middles, torch.tensor(side)) for side in (-1.0, 1.0)]
    ties = torch.cat([levels, middles, *beside, torch.zeros(3)])
    # The last block is short, and ends in the middle of a byte.
    values = torch.cat([ties, ties * 0.37, torch.zeros(BLOCK), torch.randn(BLOCK + 21) * 0.02])

    packed, state = quantize_4bit(values, blocksize=BLOCK, quant_type="nf4")
    saved = {
        "values": values,
        "absmax": state.absmax,
        "bytes": packed,
        "restored": dequantize_4bit(packed, state),
    }
    PATH.write_text(json.dumps({name: it.flatten().tolist() for name, it in saved.items()}) + "\n")


if __name__ == "__main__":
    main()
