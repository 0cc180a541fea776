"""The evaluation lab's hidden tests. Each case is one kind of input, with an ordinary one among it.

IoUs and recalls are multiples of 1/16, so that rounding never decides a comparison.
"""

import functools
import hashlib

import torch
from torch import Tensor

from autograder.assignments.detection import as_detections
from autograder.assignments.evaluation import probes
from autograder.authoring.bundle import bundle
from autograder.cases import Cases, Student, Wrong
from detlab.backbone import ps7_backbone
from detlab.boxes import Detections
from detlab.compare import difference
from detlab.evaluation import detector
from detlab.evaluation.checks import reals, whole
from detlab.evaluation.outcomes import overlaps_of
from detlab.features import cached
from detlab.metrics import evaluate_at
from detlab.voc import Split, load_split

case = Cases()

# What replaces a wrong answer when `mean_average_precision` is tried again. The sandbox must not
# see the solution, so these are other forms.
STAND_INS = {
    "precision_recall": """
import torch

def precision_recall(scores, outcomes, to_find):
    pairs = sorted(zip(scores.tolist(), outcomes.tolist()), key=lambda pair: -pair[0])
    counted = [outcome for _, outcome in pairs if outcome >= 0]
    points = [(sum(counted[:k]), k) for k in range(1, len(counted) + 1)]
    return torch.tensor([n / k for n, k in points]), torch.tensor([n / to_find for n, _ in points])
""",
    "average_precision": """
def average_precision(precision, recall, levels=None):
    def height(level):
        return max(precision[recall >= level].tolist(), default=0.0)

    if levels is not None:
        return sum(map(height, levels)) / len(levels)
    edges = [0.0, *recall.tolist()]
    return float(sum((right - left) * height(right) for left, right in zip(edges, edges[1:])))
""",
}
UNCHANGED = "The same tensors are scored again at the next threshold."


def falling(n: int) -> Tensor:
    return torch.linspace(0.9, 0.1, n)


def shuffled_scores(n: int) -> Tensor:
    return falling(n)[torch.randperm(n)]


def tied_scores(n: int) -> Tensor:
    return torch.randint(1, 4, (n,)) / 4


# matching


def scene(*rows: list[int], difficult: tuple[int, ...] = (), threshold: float = 0.5) -> tuple:
    """Detections by falling score, each with its IoUs in sixteenths."""
    hard = torch.tensor([i in difficult for i in range(len(rows[0]))], dtype=torch.bool)
    return reals(rows).double() / 16, falling(len(rows)), hard, threshold


def crowd(scores: Tensor, objects: int = 5, threshold: float = 0.47) -> tuple:
    """Each detection overlaps one object, and no IoU equals the threshold."""
    overlaps = torch.zeros(len(scores), objects, dtype=torch.float64)
    rows = torch.arange(len(scores))
    overlaps[rows, torch.randint(objects, rows.shape)] = torch.randint(17, rows.shape).double() / 16
    return overlaps, scores, torch.zeros(objects, dtype=torch.bool), threshold


def compare_matches(student: Student, *trials: tuple, parts: tuple[int, ...] = (0, 1)) -> None:
    student.compare(probes.matched, *((part, *trial) for trial in trials for part in parts))


ORDINARY = scene([2, 13, 0], [5, 1, 3], [11, 0, 0])


@case("matching", "hits and poor boxes", "Every later number is made of these verdicts.", 3)
def hits(student: Student) -> None:
    compare_matches(student, ORDINARY, scene([3], [12]), scene([0, 0], [0, 16]), parts=(0,))


@case("matching", "objects that are missed", "They are what keeps recall below 1.", 2)
def misses(student: Student) -> None:
    compare_matches(student, ORDINARY, scene([3, 0], [0, 12]), scene([10, 14, 9]), parts=(1,))


@case("matching", "several detections of one object", "Repeating a box must not pay.", 3)
def duplicates(student: Student) -> None:
    compare_matches(student, scene([9], [15], [12]), scene([4, 0], [0, 10], [14, 0], [0, 16]))


@case("matching", "scores in any order, and below 0", "The surest detection chooses first.", 3)
def any_order(student: Student) -> None:
    compare_matches(student, crowd(shuffled_scores(25)), crowd(8 * shuffled_scores(30) - 6))


@case("matching", "equal scores and equal overlaps", "A benchmark must be repeatable.")
def matching_ties(student: Student) -> None:
    compare_matches(student, crowd(tied_scores(40)), scene([3, 12, 12], [0, 0, 14]))


@case("matching", "thresholds, and IoUs exactly at them", "Stricter scores need other ones.", 2)
def thresholds(student: Student) -> None:
    strict = scene([11, 0], [12, 0], [0, 9], threshold=0.75)
    loose, exact = scene([3], [4], threshold=0.25), scene([15], [16], threshold=1.0)
    compare_matches(student, scene([7, 0], [0, 8]), strict, loose, exact)


@case("matching", "detections that fit two objects", "VOC gives no second choice.", 3)
def two_objects(student: Student) -> None:
    compare_matches(student, scene([9, 14], [10, 13]), scene([13, 9], [9, 13], [10, 11]))


@case("matching", "difficult objects", "They neither help nor harm a detector.", 4)
def difficult_objects(student: Student) -> None:
    repeated = scene([13, 0, 0], [10, 0, 0], [5, 0, 0], [0, 12, 0], difficult=(0, 2))
    rivals = scene([10, 14], [14, 10], [15, 9], difficult=(1,))
    compare_matches(student, repeated, rivals)


@case("matching", "no detections, or no objects", "Most classes are absent from most photos.", 2)
def matching_nothing(student: Student) -> None:
    unseen = torch.zeros(0, 3).double(), falling(0), torch.tensor([False, True, False]), 0.5
    neither = torch.zeros(0, 0).double(), falling(0), torch.zeros(0, dtype=torch.bool), 0.5
    compare_matches(student, ORDINARY, unseen, scene([], [], []), neither)


@case("matching", "int64 and bool results", "Later steps index with them.")
def matching_contract(student: Student) -> None:
    trials = ORDINARY, scene([12]), crowd(shuffled_scores(9))
    student.compare("match_detections", *trials)


case.inputs_unchanged("matching", UNCHANGED)


# curve


def ranking(scores: Tensor, lowest: int = 0) -> tuple:
    """Random outcomes, which include ignored ones if `lowest` is -1."""
    return scores, torch.randint(lowest, 2, scores.shape), len(scores) + 3


@case("curve", "a ranked list", "Precision and recall divide the same hits by different counts.", 3)
def ranked(student: Student) -> None:
    student.compare("precision_recall", ranking(falling(12)), (falling(3), whole([0, 1, 1]), 2))


@case("curve", "scores in any order, and below 0", "Detections arrive photo by photo.", 2)
def unsorted(student: Student) -> None:
    student.compare("precision_recall", ranking(shuffled_scores(20)), ranking(torch.randn(20_000)))


@case("curve", "equal scores", "Their order moves the curve, so it has to be fixed.")
def curve_ties(student: Student) -> None:
    student.compare("precision_recall", ranking(tied_scores(50)))


@case("curve", "ignored detections", "Finding a difficult object is not a mistake.", 2)
def ignored(student: Student) -> None:
    first = falling(4), whole([-1, -1, 1, 0]), 3
    student.compare("precision_recall", first, ranking(shuffled_scores(30), lowest=-1))


@case("curve", "one detection, none, and no hits", "Rare classes are like that.")
def short_curves(student: Student) -> None:
    lists: list[list[int]] = [[1], [], [0, 0], [-1]]
    student.compare("precision_recall", *((falling(len(x)), whole(x), 2) for x in lists))


case.inputs_unchanged("curve", UNCHANGED)


# ap


def curve(outcomes: list[int], to_find: int = 16) -> tuple[Tensor, Tensor]:
    found = whole(outcomes).cumsum(0)
    return found / torch.arange(1, len(found) + 1), found / to_find


def zigzag() -> tuple[Tensor, Tensor]:
    return curve([0, *(torch.randperm(30) < 13).int().tolist()])


@case("ap", "curves with no dip to fill", "Each rise in recall adds a rectangle, from 0 on.", 4)
def steps(student: Student) -> None:
    trials = curve([1, 1, 1], 4), curve([1, 0, 0, 1, 0], 2), curve([1, 1, 0, 1, 0, 0, 0, 1], 8)
    student.compare("average_precision", *trials)


@case("ap", "curves with dips", "A dip is a cut that nobody would choose.", 5)
def dips(student: Student) -> None:
    long = curve((torch.rand(5000) < 0.3).int().tolist(), 2048)
    student.compare("average_precision", curve([0, 0, 1, 1, 1, 1], 4), zigzag(), zigzag(), long)


@case("ap", "sampled recall levels", "Published VOC 2007 and COCO figures use them.", 4)
def sampled(student: Student) -> None:
    full = curve([1, 0, 1, 0, 0, 1, 1], 4)
    between = reals([0.03, 0.2, 0.21, 0.55, 0.7])
    student.compare(
        "average_precision", (*full, between), (*zigzag(), between), (*full, reals([0.6]))
    )


@case("ap", "levels that are met exactly, or never", "Both ends of the curve count.", 3)
def exact_levels(student: Student) -> None:
    levels = torch.arange(9) / 8
    trials = zigzag(), curve([1, 0, 0, 1], 2), curve([1], 8)
    student.compare("average_precision", *((*trial, levels) for trial in trials))


@case("ap", "empty curves, and curves with no hit", "A class may never be found.", 2)
def empty_curves(student: Student) -> None:
    trials = curve([]), curve([0, 0]), curve([1, 0], 2)
    student.compare("average_precision", *trials, *((*t, reals([0, 0.3])) for t in trials))


case.inputs_unchanged("ap", "The curve is still to be plotted.", 2)


# mean


def results(named: list[int], to_find: list[int], thresholds: int = 1) -> tuple:
    """Eight detections, in no order, for each class that is `named`."""
    labels = whole(named * 8)
    outcomes = reals([1, 3, 4]).multinomial(thresholds * len(labels) + 1, replacement=True)[1:] - 1
    outcomes = outcomes.reshape(thresholds, len(labels)) * (whole(to_find)[labels] > 0)
    return shuffled_scores(len(labels)), labels, outcomes, whole(to_find)


@case("mean", "classes of different sizes", "A common class must not drown out a rare one.", 3)
def classes(student: Student) -> None:
    rare = reals([0.9]), whole([0]), whole([[1]]), whole([1, 2])
    trials = results([0, 1, 2], [8, 32, 16]), results([0], [8]), rare
    student.compare("mean_average_precision", *trials)


@case("mean", "several IoU thresholds", "They reward tight boxes.", 2)
def several_thresholds(student: Student) -> None:
    student.compare("mean_average_precision", results([0, 1], [8, 16], 10), results([0], [8], 3))


@case("mean", "classes that are never detected", "Staying silent must not raise the mean.", 1.5)
def silent(student: Student) -> None:
    student.compare("mean_average_precision", results([1], [8, 8, 16]), results([], [8, 8]))


@case("mean", "classes with no objects", "A small test set may lack a class.", 1.5)
def absent(student: Student) -> None:
    student.compare("mean_average_precision", results([0, 1, 3], [0, 8, 0, 16, 0]))


@case("mean", "recall levels", "Each benchmark has its own.")
def mean_levels(student: Student) -> None:
    student.compare("mean_average_precision", (*results([0, 1], [8, 16]), reals([0.1, 0.2, 0.9])))


case.inputs_unchanged("mean", "They are used again to diagnose the errors.")


# soft_nms


def pair(overlap: float, *scores: float) -> tuple[Tensor, Tensor]:
    return reals([[1, overlap], [overlap, 1]]), reals(scores)


def cluster(scores: Tensor) -> tuple[Tensor, Tensor]:
    top_left = 3 * torch.rand(len(scores), 2)
    boxes = torch.cat([top_left, top_left + 2 + torch.rand(len(scores), 2)], dim=1)
    return overlaps_of(boxes, boxes).float(), scores


@case("soft_nms", "two boxes", "The more they overlap, the likelier the weaker is a duplicate.", 4)
def two_boxes(student: Student) -> None:
    student.compare("soft_nms", *(pair(overlap, 0.8, 0.6) for overlap in (0, 0.2, 0.7, 1)))


@case("soft_nms", "scores in any order", "A score must stay with its box.", 3)
def own_place(student: Student) -> None:
    student.compare("soft_nms", pair(0.6, 0.3, 0.7), (torch.eye(6), shuffled_scores(6)))


@case("soft_nms", "crowds, where boxes overtake others", "A lowered box loses its turn.", 5)
def overtaking(student: Student) -> None:
    student.compare("soft_nms", cluster(falling(8)), cluster(shuffled_scores(25)))


@case("soft_nms", "other values of sigma", "It sets how soft the suppression is.", 2)
def sigmas(student: Student) -> None:
    student.compare("soft_nms", *((*pair(0.4, 0.9, 0.7), sigma) for sigma in (0.1, 1.0, 3.0)))


@case("soft_nms", "equal, tiny and zero scores", "No box is dropped, however unsure it is.", 2)
def low_scores(student: Student) -> None:
    zeros = cluster(reals([0, 0.7, 0, 0.4, 0]))
    trials = pair(0.6, 0.5, 0.5), pair(0.7, 0.002, 0.001), zeros
    student.compare("soft_nms", *trials, tolerance=1e-5)


@case("soft_nms", "one box, or none", "Many photos have no duplicates.", 2)
def few_boxes(student: Student) -> None:
    student.compare("soft_nms", pair(0.3, 0.9, 0.5), cluster(falling(1)), cluster(falling(0)))


case.inputs_unchanged("soft_nms", "Other methods start from the same scores.", 2)


# map


@functools.cache
def prepare() -> tuple[Detections, Split]:
    """The detector's boxes for val. No student code goes into them, so one run serves a class."""
    train, val, backbone = load_split("train"), load_split("val"), ps7_backbone()

    def detect() -> list[Tensor]:
        with torch.random.fork_rng(devices=[]):
            trained = detector.train_detector(train, backbone)
        return list(vars(detector.candidates_in(val, trained, backbone)).values())

    code = bundle([f"import {detector.__name__}"]).files
    labels = [column.tolist() for column in vars(train.objects).values()], len(train.classes)
    recipe = hashlib.sha256(repr((code, labels)).encode()).hexdigest()
    key = f"{recipe} {backbone.digest()} {train.digest()} {val.digest()}"
    return Detections(*cached("candidates", key, detect)), val


@case(
    "map",
    "your Soft-NMS, scored by your evaluator and by the course's",
    "A figure is worth reporting only if someone else's code gets it too.",
    seconds=240,
    libraries=True,
)
def confirmed(student: Student) -> None:
    candidates, val = prepare()
    # Two processes: the one that sets the scores never sees the ground truth.
    (softened,) = student.run(probes.softened, (candidates,))
    student.score(softened, val)
    found, thresholds = as_detections(softened, val), [0.5, 0.75]
    (own,) = student.run(probes.own_maps, (found, val.objects, thresholds))
    true = [evaluation.map for evaluation in evaluate_at(found, val.objects, thresholds)]
    if difference(own, true, tolerance=1e-4):
        raise Wrong("Your functions give another mAP than the course's evaluator does.")
