"""The two-stage lab: its solution against torchvision, and its support code."""

import cv2
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import box_iou

from autograder.assignments.two_stage.hidden import boxes
from autograder.authoring.assignment import load
from autograder.sandbox.statements import statements_of
from detlab.boxes import Objects
from detlab.files import SetupError
from detlab.two_stage.batches import TrainingSet
from detlab.two_stage.crops import warp
from detlab.two_stage.networks import ProposalHead, pool_regions
from detlab.two_stage.regions import SIZE, Sampling, in_order, sample, to_detections
from detlab.two_stage.search import recall, selective_search


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def solution():
    """The master's imports and functions."""
    namespace = {}
    for cell in load("two_stage").master().cells:
        if cell.cell_type == "code":
            for statement in statements_of(cell.source, 0):
                if statement.kind in ("import", "definition"):
                    exec(statement.source, namespace)
    return namespace


def objects(image, corners, difficult=()):
    rows = torch.arange(len(image))
    hard = torch.isin(rows, torch.tensor(difficult))
    return Objects(torch.tensor(image), torch.tensor(corners).float(), rows, hard)


def red_box_photo():
    """The box is [56, 56, 168, 112] in the network's square."""
    photo = Image.new("RGB", (400, 200), "blue")
    ImageDraw.Draw(photo).rectangle((100, 50, 299, 99), fill="red")
    return photo, torch.tensor([[56.0, 56, 168, 112]])


def test_offsets_match_torchvision(solution):
    coder, regions, wanted = BoxCoder((1, 1, 1, 1)), boxes(50), boxes(50)
    offsets = coder.encode_single(wanted, regions)
    torch.testing.assert_close(solution["encode_offsets"](regions, wanted), offsets)
    decoded = solution["decode_offsets"](regions, offsets)
    torch.testing.assert_close(decoded, coder.decode_single(offsets, regions), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_roi_pool_matches_torchvision_with_its_gradient(solution, size):
    features, regions = torch.randn(3, 12, 14, requires_grad=True), boxes(30)
    ours = solution["roi_pool"](features, regions, size, 16)
    theirs = pool_regions(features[None], [regions], size, 16)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(x.sum(), features)[0] for x in (ours, theirs)))


def test_multitask_loss_matches_torchvision(solution):
    logits, offsets, targets = torch.randn(40, 4), torch.randn(40, 4, 4), torch.randn(40, 4)
    labels = torch.randint(4, (40,))
    # torchvision puts background first, and its parabola ends at 1/9.
    class_term, box_term = fastrcnn_loss(logits, offsets.flatten(1) / 9, [labels], [targets / 9])
    ours = solution["multitask_loss"](logits.roll(-1, 1), offsets[:, 1:], (labels - 1) % 4, targets)
    torch.testing.assert_close(ours, class_term + 9 * box_term)


def test_anchors_match_torchvision(solution):
    scales, ratios = (32.0, 64.0), (0.25, 1.0, 4.0)  # whole sides, since torchvision rounds
    generator = AnchorGenerator((scales,), (ratios,))
    (theirs,) = generator.grid_anchors([[3, 5]], [[torch.tensor(16), torch.tensor(16)]])
    # torchvision centres them on the cells' corners, and lists the scales of each ratio.
    theirs = theirs.reshape(3, 5, 3, 2, 4).transpose(2, 3).flatten(2, 3) + 8
    ours = solution["make_anchors"](3, 5, 16, torch.tensor(scales), torch.tensor(ratios))
    torch.testing.assert_close(ours, theirs)


def test_the_rpn_lists_its_outputs_in_the_order_of_the_anchors():
    head = ProposalHead(anchors_per_cell=2)
    head.net = torch.nn.Identity()
    outputs = torch.zeros(1, 12, 3, 5)
    outputs[0, 6, 1, 4] = 1  # the second anchor's first logit, in row 1 and column 4
    logits, _ = head(outputs)
    assert logits.reshape(3, 5, 2, 2).nonzero().tolist() == [[1, 4, 1, 0]]


def test_selective_search_proposes_a_plain_object():
    photo, box = red_box_photo()
    assert box_iou(box, selective_search(photo)).max() > 0.8


def test_an_opencv_without_selective_search_names_the_way_out(monkeypatch):
    monkeypatch.delattr(cv2, "ximgproc")
    with pytest.raises(SetupError, match="opencv-contrib-python-headless"):
        selective_search(red_box_photo()[0])


def test_a_warped_crop_shows_its_region_inside_a_margin():
    red = warp(*red_box_photo(), side=50)[0, 0]
    assert red[5:45, 5:45].min() == 255
    assert red[[0, -1]].max() == red[:, [0, -1]].max() == 0


def test_recall_counts_each_object_from_its_first_good_proposal():
    a, b = [0, 0, 10, 10], [20, 20, 30, 30]
    truth = objects([0, 0, 1, 1], [a, b, a, b], difficult=[3])
    proposals = [torch.tensor(p).float() for p in ([a, a, b], [a], [b])]
    assert recall(proposals, truth).tolist() == pytest.approx([2 / 3, 2 / 3, 1])


def test_sampling_leaves_out_the_regions_between_its_thresholds():
    box, label = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([3])
    regions = torch.tensor([[0.0, 0, 10, height] for height in (1, 5, 8)])

    def drawn(regions, boxes=box, **options):
        examples = sample(regions, boxes, label, 9, Sampling(0.7, 0.3, 8, 4, **options))
        return dict(zip(examples.rows.tolist(), examples.labels.tolist(), strict=True))

    assert drawn(regions) == {0: 9, 2: 3}
    assert drawn(regions[:2]) == {0: 9}
    assert drawn(regions[:2], best_is_positive=True) == {0: 9, 1: 3}
    assert drawn(regions, box[:0], best_is_positive=True) == {0: 9, 1: 9, 2: 9}
    assert list(drawn(regions.repeat(20, 1)).values()) == [3] * 4 + [9] * 4


def test_detections_are_clipped_and_suppressed_within_each_class():
    regions = torch.tensor([[[-5.0, 0, 50, 50]], [[0, 0, 50, 52]]])
    scores = torch.tensor([[0.9, 0.05], [0.8, 0.7]])
    found = in_order(to_detections(regions, scores, floor) for floor in (0.95, 0.1))
    assert found.image.tolist() == [1, 1]
    assert found.labels.tolist() == [0, 1]
    assert found.boxes.tolist() == [[0, 0, 50, 50], [0, 0, 50, 52]]


def test_a_batch_mirrors_features_objects_and_proposals_together():
    grid, left = torch.tensor([[[[1.0, 0]]]]), [0, 0, 10, 20]
    data = TrainingSet([grid], objects([0], [left]), 1, [torch.tensor([left]).float()])
    batches = [data.batch(torch.tensor([0])) for _ in range(12)]
    seen = {(b.grids[0].argmax(), b.boxes[0][0, 0], b.proposals[0][0, 2]) for b in batches}
    assert {tuple(map(int, row)) for row in seen} == {(0, 0, 10), (1, SIZE - 10, SIZE)}
