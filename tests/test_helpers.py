"""The matcher, the losses and box geometry."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from autograder.authoring.assignment import load
from autograder.sandbox.code import Code, Sources
from detlab.boxes import corners_to_xywh
from detlab.ps7.detector import make_grid, mirror_some
from ps7_helpers import box_loss, class_loss, confidence_loss, match

GRID = make_grid(torch.empty(3, 4))
coordinate = st.integers(-40, 40).map(lambda x: x / 4)
box = st.tuples(coordinate, coordinate, coordinate, coordinate).map(
    lambda c: [min(c[0], c[2]), min(c[1], c[3]), max(c[0], c[2]), max(c[1], c[3])]
)
boxes = st.lists(box, max_size=12).map(lambda rows: torch.tensor(rows).reshape(-1, 4))


@pytest.fixture(scope="module")
def reference():
    return Code(Sources(load("ps7").solution_programs, {}))


def matched(reference, truth, labels=None):
    """Each cell of a 3 x 4 grid has a 1 x 0.75 box and a 2 x 1.5 box."""
    offsets = torch.zeros(1, 2, 3, 4, 4)
    offsets[:, 0, ..., 2:], offsets[:, 1, ..., 2:] = 0.25, 0.5
    labels = torch.tensor([labels or list(range(len(truth)))], dtype=torch.int64)
    proposals = reference.generate_proposals(GRID, offsets)
    return match(proposals, torch.tensor(truth).float().reshape(1, -1, 4), labels, reference.iou)


def test_an_object_goes_to_the_best_box_of_its_cell(reference):
    matches = matched(reference, [[1.5, 0.75, 3.5, 2.25]])
    assert matches.positive.nonzero().tolist() == [[0, 1, 1, 2]]
    assert matches.target_offsets.tolist() == [[0, 0, 0.5, 0.5]]
    assert matches.target_confidence.tolist() == [1]
    assert not (matches.positive & matches.negative).any()


@pytest.mark.parametrize(("truth", "labels"), [([], None), ([[1, 1, 3, 2]], [-1])])
def test_an_image_with_no_objects_has_only_negatives(reference, truth, labels):
    matches = matched(reference, truth, labels)
    assert matches.negative.all() and not matches.positive.any()
    confidence = torch.full((1, 2, 3, 4), 0.5)
    loss = reference.total_loss(
        torch.rand(1, 2, 3, 4, 4), confidence, torch.rand(1, 2, 3, 4), matches
    )
    assert loss.item() == pytest.approx(5 * 0.5 * 24 * 0.25)


def test_two_objects_in_one_cell_get_a_box_each_and_a_third_gets_none(reference):
    large, small, tiny = [1.5, 0.75, 3.5, 2.25], [2, 1, 3, 2], [2.4, 1.4, 2.6, 1.6]
    matches = matched(reference, [tiny, large, small])
    assert matches.positive.nonzero().tolist() == [[0, 0, 1, 2], [0, 1, 1, 2]]
    assert matches.target_labels.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("truth", "cell", "offset"),
    [([1, 0, 3, 2], [1, 2], -0.5), ([4, 3, 4, 3], [2, 3], 0.5), ([0, 0, 0, 0], [0, 0], -0.5)],
)
def test_a_centre_on_an_edge_has_exactly_one_cell(reference, truth, cell, offset):
    matches = matched(reference, [truth])
    assert matches.positive.nonzero()[:, 2:].tolist() == [cell]
    assert matches.target_offsets[0, :2].tolist() == [offset, offset]


def test_the_losses_on_paper():
    t = torch.tensor
    assert confidence_loss(t([0.5, 1]), t([0.2]), t([1.0, 1])).item() == pytest.approx(0.135)
    offsets = t([[0.1, 0, 0.25, 0]], requires_grad=True)
    loss = box_loss(offsets, t([[0, 0, 1.0, 0]]))
    loss.backward()
    assert loss.item() == pytest.approx(1.26) and offsets.grad.isfinite().all()
    assert class_loss(torch.zeros(3, 4), t([0, 1, 2])).item() == pytest.approx(t(4.0).log())


@given(boxes, boxes)
def test_the_solutions_iou_agrees_with_torchvision(reference, a, b):
    torch.testing.assert_close(reference.iou(a, b), ops.box_iou(a, b).nan_to_num(0))


@given(boxes, st.sampled_from([0, 0.25, 0.5, 1]), st.randoms())
def test_the_solutions_nms_agrees_with_torchvision(reference, corners, threshold, random):
    scores = torch.tensor(random.sample(range(len(corners)), len(corners))).float()
    assert reference.nms(corners, scores, threshold).equal(ops.nms(corners, scores, threshold))


@given(boxes)
def test_centre_and_size_agree_with_torchvision(corners):
    assert corners_to_xywh(corners).equal(ops.box_convert(corners, "xyxy", "cxcywh"))


def test_mirroring_moves_boxes_with_their_features():
    torch.manual_seed(0)
    features = torch.zeros(16, 1, 3, 4)
    features[..., 0] = 1
    mirrored, corners = mirror_some(features, torch.tensor([[[0.0, 1, 1, 2]]]).repeat(16, 1, 1))
    column = mirrored[:, 0, 0].argmax(1).float()
    assert set(column.tolist()) == {0, 3} and features[..., 0].all()
    assert corners[:, 0].tolist() == [[x, 1, x + 1, 2] for x in column.tolist()]
