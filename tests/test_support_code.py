"""What the labs' support code shares, and what it must keep apart."""

import pytest
import torch
from torchvision.ops import nms

from autograder.authoring.bundle import ROOT, bundle
from detlab.boxes import Detections, by_image_and_class, mirror_boxes
from detlab.suppression import hard_nms

PACKAGES = {"ps7", "evaluation", "classical", "two_stage", "detr", "modern"}


def carried_by(package):
    paths = [
        *ROOT.glob(f"detlab/{package}/*.py"),
        ROOT / f"autograder/assignments/{package}/master.py",
    ]
    return bundle(path.read_text(encoding="utf-8") for path in paths)


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_no_lab_imports_another(package):
    assert {path.split("/")[1] for path in carried_by(package).files if "/" in path} & PACKAGES == {
        package
    }


def test_ps7_carries_no_nms():
    assert "detlab/suppression.py" not in carried_by("ps7").files


@pytest.mark.parametrize("count", [0, 1, 300])
def test_nms_keeps_images_and_classes_apart(count):
    torch.manual_seed(0)
    corners = torch.rand(count, 2, 2).sort(dim=1).values.flatten(1)
    image, labels = torch.randint(3, (2, count))
    found = Detections(2 * image, corners, labels, torch.rand(count))
    rows = [
        int(row)
        for group in by_image_and_class(found)
        for row in group[nms(corners[group], found.scores[group], 0.3)]
    ]
    rows.sort(key=lambda row: (image[row], -found.scores[row]))
    assert hard_nms(found, 0.3).boxes.tolist() == corners[rows].tolist()


def test_a_mirrored_box_keeps_its_corners_in_order():
    assert mirror_boxes(torch.tensor([[1, 2, 4, 6]]), width=10).tolist() == [[6, 2, 9, 6]]
