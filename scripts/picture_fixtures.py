"""Writes tests/fixtures/pictures: pictures, and what Pillow, timm and transformers make of them.

scripts/with-python python scripts/picture_fixtures.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
from PIL import Image, ImageOps
from transformers import ConvNextImageProcessor, ViTImageProcessor

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/pictures"
ORIENTATION_TAG = 0x0112
# The offset of the colour transform in JPEG's Adobe marker, and the value that means YCCK.
ADOBE_TRANSFORM, YCCK = 11, 2
SCALES = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
TIMM = {"input_size": [3, 14, 14], "interpolation": "bicubic", "crop_pct": 0.8, **SCALES}
TRANSFORMERS = {"image_mean": SCALES["mean"], "image_std": SCALES["std"]}
PROCESSORS: dict[str, dict[str, Any]] = {
    "timm": TIMM,
    "timm-squash": {
        **TIMM,
        "input_size": [3, 10, 14],
        "crop_mode": "squash",
        "interpolation": "lanczos",
    },
    "convnext": {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 14,
        "crop_pct": 0.8,
        **TRANSFORMERS,
    },
    "vit": {"image_processor_type": "ViTImageProcessor", "size": {"height": 10, "width": 14}},
    "vit-unscaled": {
        "image_processor_type": "ViTImageProcessor",
        "size": 9,
        "do_normalize": False,
        "resample": 3,
    },
}


def gradient(width: int, height: int) -> Image.Image:
    """No turn or flip maps it to itself."""
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    return Image.fromarray((255 * np.stack([x, y, 1 - x * y], 2)).astype(np.uint8))


def patches(width: int, height: int) -> Image.Image:
    """Hard edges show a filter, or a crop that is one pixel off.

    No overshoot is clipped. That would depend on which axis is resized first, which Pillow varies.
    """
    colours = np.random.default_rng(width).integers(48, 208, (height // 5, width // 5, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST)


def write_kinds(folder: Path) -> None:
    picture = gradient(24, 16)
    grey, clear = picture.convert("L"), picture.copy()
    clear.putalpha(grey)
    for name, image in {
        "cmyk.jpg": Image.merge("CMYK", [*picture.split(), grey.point(lambda value: value // 2)]),
        "cmyk.tiff": picture.convert("CMYK"),
        "grey.jpg": grey,
        "grey.png": grey,
        "grey-16.png": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
        "one-bit.png": grey.convert("1"),
        "palette.gif": picture.quantize(16),
        "palette.png": picture.quantize(16),
        "alpha.png": clear,
        "alpha.webp": clear,
        "plain.bmp": picture,
        "plain.jpg": picture,
    }.items():
        image.save(folder / name)
    picture.save(folder / "progressive.jpg", progressive=True)
    picture.save(folder / "png-named.JPEG", "PNG")
    ycck = bytearray((folder / "cmyk.jpg").read_bytes())
    ycck[ycck.index(b"Adobe") + ADOBE_TRANSFORM] = YCCK
    (folder / "ycck.jpg").write_bytes(ycck)
    for orientation, ending in [
        *((number, "jpg") for number in range(1, 9)),
        (6, "png"),
        (6, "webp"),
        (6, "tiff"),
    ]:
        exif = Image.Exif()
        exif[ORIENTATION_TAG] = orientation
        picture.save(folder / f"turned-{orientation}.{ending}", exif=exif)


def upright_on_white(path: Path) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        # Pillow would clip these to 255.
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "white"), image.convert("RGBA")
    ).convert("RGB")


def write_processor(folder: Path, settings: dict[str, Any], pictures: list[Image.Image]) -> None:
    folder.mkdir()
    if "input_size" in settings:
        (folder / "config.json").write_text(json.dumps({"pretrained_cfg": settings}) + "\n")
        transform = timm.data.create_transform(
            **timm.data.resolve_data_config(pretrained_cfg=settings)
        )
        values = np.stack([transform(picture).numpy() for picture in pictures])
    else:
        (folder / "preprocessor_config.json").write_text(json.dumps(settings) + "\n")
        kind = ConvNextImageProcessor if "crop_pct" in settings else ViTImageProcessor
        values = kind.from_pretrained(folder)(pictures, return_tensors="pt").pixel_values.numpy()
    values.astype("<f4").tofile(folder / "expected.f32")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in ["kinds", "upright", "sizes"]:
        (FOLDER / name).mkdir(parents=True)
    write_kinds(FOLDER / "kinds")
    for path in (FOLDER / "kinds").iterdir():
        upright_on_white(path).save(FOLDER / "upright" / f"{path.name}.png")
    pictures = [patches(83, 61), patches(25, 131), patches(10, 15)]
    for index, picture in enumerate(pictures):
        picture.save(FOLDER / "sizes" / f"{index}.png")
    for name, settings in PROCESSORS.items():
        write_processor(FOLDER / name, settings, pictures)


if __name__ == "__main__":
    main()
