"""The bookkeeping around PS7's exercises."""

from collections.abc import Iterator

import torch
from torch import Tensor

from detlab.boxes import Boxes, Detections


def make_grid(features: Tensor) -> Tensor:
    """The `(x, y)` centre of each cell of a (..., H, W) feature map: (H, W, 2), in cell units."""
    H, W = features.shape[-2:]
    x, y = (torch.arange(n, device=features.device) + 0.5 for n in (W, H))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


def as_batch(features: Tensor, network: torch.nn.Module) -> Tensor:
    """Cached float16 features as float32, on the network's device, in its fastest layout."""
    device = next(network.parameters()).device
    return features.to(device).to(torch.float32, memory_format=torch.channels_last)


@torch.no_grad()
def expect_background(net: torch.nn.Module, boxes: int) -> None:
    """Start a new net with small outputs, and each of its `boxes` with a confidence of 3%.

    From a confidence of 50%, the first steps go into learning that most boxes hold nothing.
    """
    *_, last = (layer for layer in net.modules() if isinstance(layer, torch.nn.Conv2d))
    last.weight *= 0.3
    if last.bias is not None:
        last.bias[4 : 5 * boxes : 5] = -3.5


def mirror_some(features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror a random half of a batch, left to right. Boxes are (B, M, 4) in cell units.

    Mirroring the features is nearly as good as mirroring the photo, and needs no backbone.
    """
    chosen = torch.rand(len(features)) < 0.5
    features, boxes = features.clone(), boxes.clone()
    features[chosen] = features[chosen].flip(-1)
    x1, y1, x2, y2 = boxes[chosen].unbind(-1)
    W = features.shape[-1]
    boxes[chosen] = torch.stack([W - x2, y1, W - x1, y2], dim=-1)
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


def by_image_and_class(found: Boxes) -> Iterator[Tensor]:
    """The row numbers of each group of detections that share an image and a class."""
    keys, rows = (found.image << 20 | found.labels).sort(stable=True)
    yield from rows.split(keys.unique_consecutive(return_counts=True)[1].tolist())
