"""R-CNN's way to describe a region: cut it out, warp it to a square, and run the backbone on it."""

import hashlib
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from detlab.backbone import Backbone, to_pixels
from detlab.bars import tqdm
from detlab.features import cached, on_all_cores
from detlab.two_stage.regions import SIZE
from detlab.voc import Split

CONTEXT = 0.08  # the margin added on each side, as a share of the region's width or height


def warp(image: Image.Image, regions: Tensor, side: int) -> Tensor:
    """(R, 3, side, side) uint8 crops, cut from the photo at its full resolution."""
    margin = CONTEXT * (regions[:, 2:] - regions[:, :2])
    grown = (regions + torch.cat([-margin, margin], dim=1)).clamp(0, SIZE)
    corners = grown * torch.tensor(image.size).repeat(2) / SIZE
    corners = torch.cat([corners[:, :2].floor(), corners[:, 2:].ceil()], dim=1)
    return to_pixels([image.crop(tuple(box)) for box in corners.tolist()], side)


def describe(image: Image.Image, regions: Tensor, backbone: Backbone) -> Tensor:
    """(R, D, h, w) float16 features: one pass through the backbone for every region."""
    step = 256 if backbone.device.type == "cuda" else 16  # a CPU likes a batch that fits its cache
    return torch.cat([backbone(warp(image, r, backbone.size))[0] for r in regions.split(step)])


def crop_features(split: Split, regions: Sequence[Tensor], backbone: Backbone) -> list[Tensor]:
    """`describe` for every image's regions, kept on disk."""

    def of_image(i: int) -> Tensor:
        return describe(split.image(i), regions[i], backbone)

    def describe_all() -> list[Tensor]:
        first = of_image(0)  # builds the network before the threads share it
        rest = on_all_cores(of_image, range(1, len(split)))
        return [first, *tqdm(rest, f"crops of {split.name}", len(split), initial=1, unit="image")]

    boxes = hashlib.sha256(repr([r.tolist() for r in regions]).encode()).hexdigest()
    key = f"{SIZE} {CONTEXT} {boxes} {backbone.digest()} {split.digest()}"
    return cached("crops", key, describe_all)
