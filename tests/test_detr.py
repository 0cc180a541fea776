"""The DETR lab's solution against independent oracles, and its support code."""

from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import generalized_box_iou_loss

from autograder.assignments.detr.hidden import boxes, costs, scene, tokens
from autograder.authoring.assignment import load
from autograder.sandbox.code import Code, Sources
from detlab.detr import detector
from detlab.detr.detector import Guesses, LearningCurve, pairwise_giou, to_corners
from detlab.suppression import hard_nms
from detlab.voc import load_split


@pytest.fixture
def code():
    torch.manual_seed(0)
    lab = load("detr")
    return Code(Sources(lab.solution_programs, lab.given_programs))


def matched_loss(code, logits, guessed, labels, truth):
    inputs = logits, guessed, labels, truth, pairwise_giou(guessed, truth)
    return code.set_loss(*inputs, code.hungarian_match(code.matching_cost(*inputs), labels))


def test_attend_matches_pytorch(code):
    inputs = tokens(2, 4, v=3, bias=1)
    torch.testing.assert_close(code.attend(*inputs)[0], F.scaled_dot_product_attention(*inputs))


def test_the_prior_is_a_gaussian_whose_deviation_is_half_the_size(code):
    references, cells = boxes(5), torch.rand(9, 2)
    gaussian = torch.distributions.Normal(references[:, None, :2], references[:, None, 2:] / 2)
    expected = gaussian.log_prob(cells).sum(-1).softmax(-1)
    torch.testing.assert_close(code.spatial_prior(references, cells).softmax(-1), expected)


def test_the_matching_is_the_cheapest_of_all(code):
    counts = (0, 1, 2, 3, 4, 4)
    cost, labels = costs(counts, Q=5)
    for matrix, count, row in zip(cost, counts, code.hungarian_match(cost, labels), strict=True):
        best = min(permutations(range(5), count), key=lambda qs: matrix[qs, range(count)].sum())
        assert row.tolist() == [best.index(q) if q in best else -1 for q in range(5)]


def test_the_loss_ignores_the_order_of_queries_and_objects(code):
    logits, guessed, labels, truth, _ = scene(spread=0.8)
    q, m = torch.randperm(6), [2, 0, 1]
    torch.testing.assert_close(
        matched_loss(code, logits[:, q], guessed[:, q], labels[:, m], truth[:, m]),
        matched_loss(code, logits, guessed, labels, truth),
    )


def test_a_perfect_set_costs_nothing_and_a_duplicate_does(code):
    truth, labels = boxes(1, 1), torch.tensor([[0]])
    both = truth.repeat(1, 2, 1)
    assert matched_loss(code, torch.tensor([[[-20.0], [20]]]), both, labels, truth) < 1e-4
    assert matched_loss(code, torch.tensor([[[20.0], [20]]]), both, labels, truth) > 39


def test_the_given_giou_is_of_centres_and_sizes():
    a, b = boxes(2, 3), boxes(2, 3)
    expected = 1 - generalized_box_iou_loss(to_corners(a), to_corners(b))
    torch.testing.assert_close(pairwise_giou(a, b).diagonal(dim1=1, dim2=2), expected)
    nested = torch.tensor([[[0.5, 0.5, 0.4, 0.2]]]), torch.tensor([[[0.5, 0.5, 0.8, 0.4]]])
    assert pairwise_giou(*nested).item() == pytest.approx(0.25)


def test_a_batch_mirrors_boxes_with_their_features():
    torch.manual_seed(0)
    features = torch.zeros(16, 1, 4, 4)
    features[..., 0] = 1
    corners = torch.tensor([[0, 0, 0.25, 1], [0, 0, 0, 0]]).repeat(16, 1, 1)
    labels = torch.tensor([3, -1]).repeat(16, 1)
    x, labels, truth = detector.training_batch(features, corners, labels, torch.nn.Linear(1, 1))
    assert labels.tolist() == [[3]] * 16
    assert set(truth[:, 0, 0].tolist()) == {0.125, 0.875}
    assert torch.equal(truth[:, 0, 0], (x[:, 0, 0].argmax(dim=1) + 0.5) / 4)


def test_detections_keep_duplicates_and_only_nms_drops_them():
    logits = torch.tensor([[-9.0, 2], [-9, 1]]).repeat(1, 2, 1, 1)
    same = torch.tensor([0.5, 0.5, 0.5, 0.25]).repeat(1, 2, 2, 1)
    found = detector.detections_of(Guesses(logits, same, torch.empty(0)), most=2)
    assert found.boxes.tolist() == [[0.25, 0.375, 0.75, 0.625]] * 4
    assert found.labels.tolist() == [1] * 4
    assert hard_nms(found).image.tolist() == [0, 1]


@pytest.mark.parametrize(("steps", "expected"), [(10, [1, 2, 4, 5]), (8, [1, 2, 4])])
def test_the_curve_is_measured_at_doubling_epochs_and_at_the_end(code, steps, expected):
    curve = LearningCurve(load_split("val").subset(range(3)), torch.randn(3, 8, 7, 7))
    model = code.Detr(8, 3)
    for step in range(1, steps + 1):
        curve(model, step / 2)
    curve(model, steps / 2, last=True)
    assert curve.epochs == expected and len(curve.plain) == len(curve.with_nms) == len(expected)
