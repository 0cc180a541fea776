"""Open a photo as a viewer would show it, whatever camera or program saved it."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np
import PIL
from PIL import Image, ImageOps, UnidentifiedImageError

from detlab.files import SetupError
from detlab.voc.labels import how_to_restore

HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")  # from a file's fifth byte on


def open_image(path_or_file: Path | str | IO[bytes], at_least: int | None = None) -> Image.Image:
    """An image as a viewer shows it: upright, in RGB, with any transparency on white.

    With `at_least`, a large JPEG may decode faster at a smaller size, with no side below that.
    """
    with opened(path_or_file) as stored:
        if at_least:
            stored.draft(None, (at_least, at_least))
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def opened(source: Path | str | IO[bytes]) -> Iterator[Image.Image]:
    name = source if isinstance(source, Path | str) else getattr(source, "name", "The file")
    try:
        with _open(source) as image:
            yield image
    except FileNotFoundError:
        raise SetupError(f"{name} does not exist. Check the name, or upload the file.") from None
    except Image.DecompressionBombError as error:
        raise SetupError(f"{name} is too large. {error} Save a smaller copy.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise SetupError(
            f"{name} is damaged, or is not a JPEG, PNG, HEIC, BMP or WebP image ({error}). If it "
            f"is still uploading, wait. {how_to_restore(name)}"
        ) from None


def _open(source: Path | str | IO[bytes]) -> Image.Image:
    try:
        return Image.open(source)
    except UnidentifiedImageError:
        if not _first_bytes(source)[4:].startswith(HEIC_BRANDS):  # the name may well say .jpg
            raise
    _add_heic_support()
    return Image.open(source)


def _first_bytes(source: Path | str | IO[bytes]) -> bytes:
    if isinstance(source, Path | str):
        with open(source, "rb") as file:
            return file.read(16)
    source.seek(0)
    return source.read(16)


def _add_heic_support() -> None:
    """No `import` statement, or the set-up cell would install this library for everyone."""
    if not find_spec("pillow_heif"):
        print("Installing pillow-heif, to open HEIC photos.")
        keep = f"pillow=={PIL.__version__}"  # a running session cannot take a newer one
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "pillow-heif", keep]
        if subprocess.run(pip, capture_output=True).returncode:
            raise SetupError(
                "This is a HEIC photo, and the library that reads those could not be installed. "
                "Save the photo as a JPEG, or run `%pip install pillow-heif` to see why."
            )
        importlib.invalidate_caches()
    importlib.import_module("pillow_heif").register_heif_opener()
