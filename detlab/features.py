"""The backbone is frozen, so each image needs it only once: its features are kept on disk."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from detlab.backbone import Backbone, to_pixels
from detlab.bars import tqdm
from detlab.files import cache_folder, replacing
from detlab.voc import Split, open_image

Item = TypeVar("Item")
Result = TypeVar("Result")


def cached(name: str, key: str, compute: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The tensors that `compute` returns, from disk if `key` has been seen before.

    `key` must spell out everything that the result depends on. A damaged file is replaced, and
    a cache that cannot be written costs only time.
    """
    path = cache_folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"
    with suppress(OSError, SafetensorError, TypeError), safe_open(path, "pt") as file:
        saved = [file.get_tensor(str(i)) for i in range(len(file.keys()))]
        if file.metadata() == checksum(path.name, saved):
            return saved
    tensors = [tensor.contiguous() for tensor in compute()]
    try:
        with replacing(path) as partial:
            named = {str(i): tensor for i, tensor in enumerate(tensors)}
            save_file(named, partial, checksum(path.name, tensors))
    except (OSError, SafetensorError) as error:
        print(
            f"The {name} could not be saved in {path.parent} ({error}). No result changes, but "
            "they will be computed again next time. To keep them, make room there, or set "
            "PS7_CACHE to a folder that you can write to.",
            file=sys.stderr,
        )
    return tensors


def checksum(name: str, tensors: Sequence[Tensor]) -> dict[str, str]:
    crc = zlib.crc32(f"{name} {[(t.dtype, *t.shape) for t in tensors]}".encode())
    for tensor in tensors:
        crc = zlib.crc32(tensor.numpy().data, crc)
    return {"crc32": str(crc)}


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with one item per core, which beats sharing each small item among the cores."""
    # Once it has freed a block this large, glibc keeps smaller ones for reuse rather than asking
    # the kernel for each. That saves a tenth of the backbone's time.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(max(cores, 2 * torch.cuda.is_available()))
    torch.set_num_threads(1)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def compute_features(split: Split, backbone: Backbone, mirrored: bool) -> list[Tensor]:
    def of_batch(rows: slice) -> list[Tensor]:
        images = [open_image(path, at_least=backbone.size) for path in split.paths[rows]]
        pixels = to_pixels(images, backbone.size)
        return backbone(pixels.flip(-1) if mirrored else pixels)

    # A CPU is fastest when a batch fits in its cache: about four images of 224 pixels.
    step = 64 if backbone.device.type == "cuda" else max(1, 4 * 224**2 // backbone.size**2)
    batches = [slice(start, start + step) for start in range(0, len(split), step)]
    grids = [grid.new_empty(len(split), *grid.shape[1:]) for grid in of_batch(slice(1))]
    with tqdm(total=len(split), desc=f"features of {split.name}", unit="image") as bar:
        for parts, rows in zip(on_all_cores(of_batch, batches), batches, strict=True):
            for grid, part in zip(grids, parts, strict=True):
                grid[rows] = part
            bar.update(len(parts[0]))
    return grids


def features_of(split: Split, backbone: Backbone, mirrored: bool = False) -> list[Tensor]:
    """One (N, D, H, W) float16 tensor per stride, for the N images or their mirror images."""
    key = f"bilinear square {backbone.digest()} {mirrored} {split.digest()}"
    return cached("features", key, lambda: compute_features(split, backbone, mirrored))
