"""The evaluation lab: its solution against other evaluators, its support code and its release."""

import pytest
import torch
from test_metrics import FAR, ON_PAPER, A, B, detections, noisy_scenes, objects
from torchvision.ops import box_iou, nms

from autograder.authoring.assignment import load
from autograder.authoring.master import SOLUTION
from autograder.judging.judge import judge
from autograder.judging.setup import Setup
from autograder.samples import Sample
from autograder.sandbox.code import Code, Sources
from autograder.submissions.answers import answers_in
from detlab.evaluation.coco import coco_map, where_rules_coincide
from detlab.evaluation.errors import false_positive_causes, object_kinds
from detlab.metrics import evaluate
from detlab.suppression import hard_nms
from detlab.voc import Split

LAB = "evaluation"


@pytest.fixture(scope="module")
def code():
    lab = load(LAB)
    return Code(Sources(lab.solution_programs, lab.given_programs))


def test_the_release_holds_no_evaluator_and_none_of_ps7s_answers():
    files = load(LAB).support.files
    assert "detlab/evaluation/detector.py" in files and "detlab/metrics.py" not in files
    text = "\n".join(content.decode() for content in files.values())
    text += "\n".join(cell.source for cell in load(LAB).master().cells)
    bodies = [m[2] for cell in load("ps7").master().cells for m in SOLUTION.finditer(cell.source)]
    lines = [line.strip() for line in "".join(bodies).splitlines() if len(line.strip()) > 30]
    assert lines and [line for line in lines if line in text] == []


@pytest.mark.parametrize("name", ON_PAPER)
def test_the_solution_on_paper(code, name):
    found, truth, expected = ON_PAPER[name]
    assert code.mean_ap(code.judge(found, truth)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(2))
def test_the_solution_matches_the_shared_evaluator(code, seed):
    found, truth = noisy_scenes(seed)
    for threshold in 0.3, 0.5, 0.75:
        judged, expected = code.judge(found, truth, [threshold]), evaluate(found, truth, threshold)
        assert code.mean_ap(judged) == pytest.approx(expected.map)
        assert code.mean_ap(judged, code.VOC_LEVELS) == pytest.approx(expected.map_11_point)
        assert (judged.outcomes == 1).sum() + judged.missed.sum() == judged.to_find.sum()


def test_the_solution_matches_pycocotools_where_the_rules_coincide(code):
    found, truth = where_rules_coincide(*noisy_scenes(0))
    ours = code.mean_ap(code.judge(found, truth, code.COCO_THRESHOLDS), code.COCO_LEVELS)
    assert 0 < ours == pytest.approx(coco_map(found, truth, code.COCO_THRESHOLDS))


def test_only_disputed_images_are_left_out():
    boxes, image = [A, B, A, B, A, [0, 0, 10, 9]], [0, 0, 1, 1, 2, 2]
    truth = objects(boxes, [0, 0, 0, 1, 0, 0], image)
    found, truth = where_rules_coincide(detections([A] * 4, image=[0, 1, 2, 3]), truth)
    assert (found.image.tolist(), truth.image.tolist()) == ([0, 3], [0, 0])


def test_soft_nms_becomes_hard_nms_as_sigma_shrinks(code):
    found, _ = noisy_scenes(0)
    boxes, scores = found.boxes[:60], found.scores[:60]
    overlaps = box_iou(boxes, boxes)
    lowered = code.soft_nms(overlaps * (overlaps > 0.4), scores, 1e-4)
    assert lowered.nonzero()[:, 0].tolist() == sorted(nms(boxes, scores, 0.4).tolist())


def test_suppression_keeps_classes_and_images_apart(code):
    found = detections([A] * 4, [0.5, 0.9, 0.4, 0.3], image=[0, 0, 0, 1], labels=[0, 0, 1, 0])
    assert hard_nms(found).scores.tolist() == pytest.approx([0.9, 0.4, 0.3])
    assert code.soften(found).scores.tolist() == pytest.approx([0.5 / torch.e**2, 0.9, 0.4, 0.3])


def test_the_best_overlap_rule_prefers_the_tighter_box(code):
    found, truth, _ = ON_PAPER["the surer box wins, not the tighter"]
    assert code.judge(found, truth, rule=code.by_best_overlap).outcomes.tolist() == [[0, 1]]


def rows_of(masks):
    return {name: mask.nonzero()[:, 0].tolist() for name, mask in masks.items()}


def test_each_false_positive_gets_one_cause(code):
    found = detections([A, A, [0, 0, 10, 3], B, FAR, A], image=[0, 0, 0, 0, 0, 1])
    causes = false_positive_causes(code.judge(found, objects([A, B], labels=[0, 1])))
    expected = {"duplicate": [1], "poor box": [2], "wrong class": [3], "background": [4, 5]}
    assert rows_of(causes) == expected


def test_each_object_that_counts_gets_one_kind():
    boxes = [A, [0, 20, 50, 70], [150, 20, 199, 70], [20, 20, 120, 70], B]
    truth = objects(boxes, difficult=[0, 0, 0, 0, 1])
    split = Split("val", ("thing",), [], torch.tensor([[200.0, 100.0]]), truth, generated=True)
    assert rows_of(object_kinds(split)) == {"small": [0], "truncated": [1, 2], "other": [3]}


@pytest.mark.parametrize(
    ("exercise", "body", "problem"),
    [
        ("mean", "return 0.99", "another mAP"),
        ("soft_nms", "return 1e-3 * (1 - scores)", "below the pass mark"),
    ],
)
def test_the_result_must_be_both_true_and_good(solution, exercise, body, problem):
    lab = load(LAB)
    notebook = Sample("", bodies={exercise: body}).apply(solution(LAB), lab)
    marks = judge(Setup.of(lab, "none"), answers_in(notebook)).marks[-1]  # the code is our own
    assert marks.share == 0 and problem in marks.verdicts[0].problem
