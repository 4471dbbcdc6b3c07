"""One photograph saved in the many ways that people save them, and files that are not whole photographs."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

REPOSITORY = Path(__file__).resolve().parent.parent
CAT = REPOSITORY / "examples" / "cat.jpg"

# How to store an upright picture so that each EXIF orientation turns it back.
STORED_AS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def shared_photos():
    photos = sorted((REPOSITORY.parent / "shared" / "data" / "photos").glob("*.[jp][pn]g"))
    if not photos:
        pytest.skip("needs the photographs in ../shared/data/photos")
    return photos


def cat():
    with Image.open(CAT) as image:
        return image.convert("RGB")


def encode(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png(width, height, depth, colour_type, rows):
    """For what Pillow does not write: 16-bit colour, and a header that promises more than is there."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def exif(orientation, order):
    start = b"II*\0" if order == "<" else b"MM\0*"
    make = struct.pack(f"{order}HHI4s", 0x010F, 2, 4, b"Tin\0")
    turn = struct.pack(f"{order}HHIHH", 0x0112, 3, 1, orientation, 0)
    return b"Exif\0\0" + start + struct.pack(f"{order}IH", 8, 2) + make + turn + bytes(4)


def variants():
    """File name to (its bytes, its plain RGB copy). Only the JPEG files lose anything."""
    colour = cat()
    grey, palette = colour.convert("L"), colour.quantize(200)
    see_through = colour.convert("RGBA")
    see_through.putalpha(200)
    deep = (np.asarray(colour, np.uint16) * 257).astype(">u2")
    fine = {"quality": 98, "subsampling": 0}
    files = {
        "grey.png": (encode(grey, "PNG"), grey),
        "grey.jpg": (encode(grey, "JPEG", **fine), grey),
        "grey_alpha.png": (encode(grey.convert("LA"), "PNG"), grey),
        "grey16.png": (encode(Image.fromarray(np.asarray(grey, np.uint16) * 257), "PNG"), grey),
        "rgb16.png": (png(*colour.size, 16, 2, [row.tobytes() for row in deep]), colour),
        "rgba.png": (encode(see_through, "PNG"), colour),
        "palette.png": (encode(palette, "PNG", transparency=bytes([255, 128])), palette),
        "palette.gif": (encode(palette, "GIF"), palette),
        "plain.bmp": (encode(colour, "BMP"), colour),
        "cmyk.jpg": (encode(colour.convert("CMYK"), "JPEG", **fine), colour),
        "progressive.jpg": (encode(colour, "JPEG", progressive=True, **fine), colour),
        "trailing_data.jpg": (encode(colour, "JPEG", **fine) + b"a phone's video clip", colour),
        "broken_exif.jpg": (encode(colour, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f", **fine), colour),
        "really_a_png.jpeg": (encode(colour, "PNG"), colour),
    }
    for orientation, store in STORED_AS.items():
        stored = Image.fromarray(store(np.asarray(colour)))
        files[f"turned{orientation}.jpg"] = (encode(stored, "JPEG", exif=exif(orientation, "<"), **fine), colour)
        files[f"turned{orientation}.png"] = (encode(stored, "PNG", exif=exif(orientation, ">")), colour)
    return {name: (content, plain.convert("RGB")) for name, (content, plain) in files.items()}


def refusals():
    """File name to (its bytes, words that the error must hold)."""
    colour = cat()
    whole = {suffix: encode(colour, suffix.upper()) for suffix in ("jpeg", "png", "bmp", "gif")}
    whole["progressive.jpeg"] = encode(colour, "JPEG", progressive=True)
    files = {
        "notes.txt": (b"Not a photograph at all.\n", "JPEG, PNG, BMP"),
        "large.png": (png(11_000, 11_000, 8, 0, []), "120 megapixels"),
        "huge.png": (png(30_000, 30_000, 8, 0, []), "120 megapixels"),
        "enormous.png": (png(100_000, 100_000, 8, 2, []), "120 megapixels"),
        "sliver.png": (encode(Image.new("RGB", (1, 5000)), "PNG"), "too narrow: 1x5000"),
    }
    for suffix, content in whole.items():
        for length in (30, len(content) // 2, len(content) - 100):
            files[f"first_{length}_bytes.{suffix}"] = (content[:length], "damaged")
    return files
