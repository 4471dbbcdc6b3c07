"""Reads photographs, and turns them into a classifier's input as timm's evaluation transform does."""

import os
import struct
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tinsmith.emit.apps.preprocessing import MAX_ASPECT, MAX_PIXELS, Preprocessing
from tinsmith.errors import InputError
from tinsmith.ir.dtype import Array

# Pillow knows many more, among them EPS, for which it would start Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")

_TOO_LARGE = f"The image is too large: the limit is {MAX_PIXELS // 10**6} megapixels."


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """The photograph as upright 8-bit RGB. Transparency is dropped; an animation gives its first frame."""
    try:
        # Pillow warns of large images, whose limit is ours to set, and of damaged metadata, which it then ignores.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            _check_size(*image.size)
            return _upright(_eight_bit(image).convert("RGB"), image.getexif().get(ExifTags.Base.Orientation, 1))
    except InputError as error:
        problem = str(error)
    except Image.DecompressionBombError:
        problem = _TOO_LARGE
    except UnidentifiedImageError:
        problem = f"The file is damaged, or is not an image of a known format ({', '.join(FORMATS)})."
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:  # What Pillow's decoders raise.
        problem = getattr(error, "strerror", None) or f"The image is cut off or damaged: {error}"
    raise InputError(f"{os.fspath(path)}: {problem}")


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> Array:
    """A float32 array of shape `preprocessing.shape`, from an RGB image."""
    return normalised(cropped(image, preprocessing)[None], preprocessing)


def cropped(image: Image.Image, preprocessing: Preprocessing) -> Array:
    """The levels that the network sees, as uint8 [channels, size, size]."""
    size = preprocessing.size
    width, height = (preprocessing.resize * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    square = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + size, top + size))
    return np.atleast_3d(square.convert("L") if len(preprocessing.mean) == 1 else square).transpose(2, 0, 1)


def normalised(levels: Array, preprocessing: Preprocessing) -> Array:
    mean, std = np.array([preprocessing.mean, preprocessing.std], np.float32)[..., None, None]
    return np.ascontiguousarray((levels.astype(np.float32) / 255 - mean) / std)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise InputError(f"The image is too narrow: {width}x{height} pixels, and the limit is {MAX_ASPECT} to 1.")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow scales 16-bit colour itself, but would clip 16-bit grey at 255, which leaves a white picture."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
        raise InputError("The image's levels have no fixed black and white. Save it with 8 or 16 bits a channel.")
    return Image.fromarray((levels >> 8).astype(np.uint8))


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    """`exif_transpose` also rewrites the other metadata, and fails on cameras' malformed tags, so it gets none."""
    image.info.clear()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image
