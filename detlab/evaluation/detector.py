"""A small grid detector, so that the lab has real detections, with real mistakes, to judge."""

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation, box_convert, box_iou

from detlab.backbone import Backbone, best_device
from detlab.boxes import Detections
from detlab.features import features_of
from detlab.grids import as_batch, best_candidates, make_grid, mirror_some
from detlab.training import Recipe, fit, padded
from detlab.voc import Split
from ps7_helpers import box_loss, class_loss, confidence_loss, match

RECIPE = Recipe(epochs=6, learning_rate=0.006, weight_decay=0.1, min_steps=80)
SLOTS = 2  # boxes in each cell
WIDTH = 128  # channels inside the network


class Detector(nn.Module):
    """Each cell has two slots, and each slot names a box and a class of its own."""

    def __init__(self, channels: int, classes: int):
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Dropout2d(0.1),
            Conv2dNormActivation(channels, WIDTH, kernel_size=1),
            Conv2dNormActivation(WIDTH, WIDTH, kernel_size=3),
        )
        self.shift, self.size, self.quality, self.kind = (
            nn.Linear(WIDTH, SLOTS * n) for n in (2, 2, 1, classes)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Corners, offsets, quality and class logits, all with the axes (B, SLOTS, H, W) first."""
        cells = self.trunk(features).movedim(1, -1)

        def read(head: nn.Module) -> Tensor:
            return torch.stack(head(cells).chunk(SLOTS, dim=-1), dim=1)

        shift, size = read(self.shift).tanh() / 2, read(self.size).sigmoid()
        side = features.shape[-1]  # the grid is square
        placed = torch.cat([make_grid(features) + shift, side * size], dim=-1)
        corners, offsets = box_convert(placed, "cxcywh", "xyxy"), torch.cat([shift, size], dim=-1)
        return corners, offsets, read(self.quality)[..., 0].sigmoid(), read(self.kind)

    @torch.no_grad()
    def candidates(self, features: Tensor) -> Detections:
        """Up to 100 boxes an image, duplicates and all, in fractions of the image."""
        parts = []
        for start in range(0, len(features), 64):
            corners, _, quality, logits = self(as_batch(features[start : start + 64], self))
            scores = quality[..., None] * logits.softmax(dim=-1)
            parts.append(best_candidates(corners, scores, 0.01, 100, first_image=start))
        return Detections.concatenate(parts)


def train_detector(train: Split, backbone: Backbone, seed: int = 0) -> Detector:
    (features,) = features_of(train, backbone)
    boxes, labels = padded(train.objects.scaled(features.shape[-1] / train.sizes), len(train))
    torch.manual_seed(seed)
    detector = Detector(features.shape[1], len(train.classes)).to(device := best_device())

    def loss_of(batch: Tensor) -> Tensor:
        x, truth = mirror_some(features[batch], boxes[batch])
        corners, offsets, quality, logits = detector(as_batch(x, detector))
        goal = match(corners, truth.to(device), labels[batch].to(device), box_iou)
        on, off = goal.positive, goal.negative
        loss = class_loss(logits[on], goal.target_labels)
        loss += 2.5 * box_loss(offsets[on], goal.target_offsets)
        return loss + 4 * confidence_loss(quality[on], quality[off], goal.target_confidence)

    fit(detector, loss_of, len(features), RECIPE)
    return detector


def candidates_in(split: Split, detector: Detector, backbone: Backbone) -> Detections:
    """The detector's boxes for every image, in pixels and before any NMS."""
    return detector.candidates(*features_of(split, backbone)).scaled(split.sizes)
