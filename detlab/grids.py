"""The bookkeeping of any detector that works on a grid of cached features."""

import torch
from torch import Tensor

from detlab.boxes import Detections, mirror_boxes


def make_grid(features: Tensor) -> Tensor:
    """The `(x, y)` centre of each cell of a (..., H, W) feature map: (H, W, 2), in cell units."""
    H, W = features.shape[-2:]
    x, y = (torch.arange(n, device=features.device) + 0.5 for n in (W, H))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


def as_float32(features: Tensor, device: torch.device) -> Tensor:
    """Cached float16 features as float32, on `device`, in the fastest layout."""
    return features.to(device).to(torch.float32, memory_format=torch.channels_last)


def as_batch(features: Tensor, network: torch.nn.Module) -> Tensor:
    """Cached features as `network` takes them."""
    return as_float32(features, next(network.parameters()).device)


def mirror_some(features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror a random half of a batch, left to right. Boxes are (B, M, 4) in cell units.

    Mirroring the features is nearly as good as mirroring the photo, and needs no backbone.
    """
    chosen = torch.rand(len(features)) < 0.5
    features, boxes = features.clone(), boxes.clone()
    features[chosen] = features[chosen].flip(-1)
    boxes[chosen] = mirror_boxes(boxes[chosen], width=features.shape[-1])
    return features, boxes


def best_candidates(
    proposals: Tensor, scores: Tensor, min_score: float, most: int, first_image: int = 0
) -> Detections:
    """Each image's `most` best pairs of a box and a class, among those that reach `min_score`.

    `proposals` is (B, A, H, W, 4) in cell units, and `scores` (B, A, H, W, C). The result is on the
    CPU, clipped to the image, and in fractions of the image's width and height.
    """
    B, _, H, W, C = scores.shape
    boxes = (proposals / proposals.new_tensor([W, H, W, H])).clamp(0, 1).reshape(B, -1, 4).cpu()
    scores = scores.reshape(B, -1).cpu()
    best, index = scores.topk(min(most, scores.shape[1]))
    image, rank = (best >= min_score).nonzero(as_tuple=True)
    index = index[image, rank]
    return Detections(image + first_image, boxes[image, index // C], index % C, best[image, rank])
