"""The DETR lab's hidden tests. Each expects what the master's solution does."""

import functools

import torch
from torch import Tensor

from autograder.assignments.detr import probes
from autograder.cases import Cases, Student, shuffled
from autograder.sandbox.probes import without_loops
from detlab.backbone import ps7_backbone
from detlab.detr.detector import grid_boxes, pairwise_giou
from detlab.features import features_of
from detlab.training import padded
from detlab.voc import Split, load_split

case = Cases()
UNCHANGED = "Training uses the same tensors again, so changing them corrupts later steps."


def boxes(*shape: int, spread: float = 0.6) -> Tensor:
    """Random (x, y, w, h). With a small spread, they all overlap well."""
    centres = 0.5 + spread * (torch.rand(*shape, 2) - 0.5)
    return torch.cat([centres, 0.3 + 0.5 * spread * (torch.rand(*shape, 2) - 0.5)], dim=-1)


def labels(counts: tuple[int, ...], M: int, C: int = 5) -> Tensor:
    """Each image has its count of objects, then padding."""
    padding = torch.arange(M) >= torch.tensor(counts)[:, None]
    return torch.randint(C, (len(counts), M)).masked_fill(padding, -1)


# attention


def tokens(*lead: int, Q: int = 3, N: int = 5, d: int = 8, v: int = 8, bias: float = 0) -> tuple:
    queries, keys, values, noise = (
        torch.randn(*lead, *shape) for shape in [(Q, d), (N, d), (N, v), (Q, N)]
    )
    return queries, keys, values, bias * noise


@case("attention", "the weights", "They decide which cells a query reads.", 3)
def weights(student: Student) -> None:
    student.compare(probes.attention_part, (1, *tokens()), (1, *tokens(Q=4, N=4, d=4, v=4)))


@case("attention", "the mixed values", "They are all that a query learns of the photo.", 3)
def mixed(student: Student) -> None:
    student.compare(probes.attention_part, (0, *tokens()))


@case("attention", "a bias, of full shape or broadcast", "It carries the spatial prior.", 2)
def biased(student: Student) -> None:
    shared = [(*tokens(2, 4)[:3], torch.randn(shape)) for shape in [(4, 3, 5), (5,), (1,)]]
    student.compare("attend", tokens(bias=2), *shared)


@case("attention", "other shapes", "Batches and heads add axes, and values have their own size.", 2)
def attention_shapes(student: Student) -> None:
    student.compare("attend", tokens(2, d=3, v=7), tokens(2, 3, 4), tokens(1, Q=1, N=1, d=1, v=1))


@case("attention", "very large scores", "A small box makes a very steep prior.", 2)
def large_scores(student: Student) -> None:
    *rest, bias = tokens(bias=1)
    student.compare("attend", (*rest, bias + 300), (*rest, bias - 300), tolerance=1e-3)


@case("attention", "backpropagation", "Where to look is learned through the weights.", 2)
def attention_gradients(student: Student) -> None:
    student.compare(probes.attention_gradients, tokens(2), tolerance=1e-3)


case.inputs_unchanged("attention", UNCHANGED)


# prior


@case("prior", "square boxes", "The bias falls with the squared distance, in box sizes.", 3)
def squares(student: Student) -> None:
    student.compare("spatial_prior", (grid_boxes(2, 3, 0.3), torch.rand(5, 2)))


@case("prior", "wide and tall boxes", "A bottle and a bus need bumps of different shapes.", 3)
def oblongs(student: Student) -> None:
    thin = boxes(4) * torch.tensor([1, 1, 0.05, 2])
    trials = ((b, torch.rand(9, 2)) for b in (boxes(6), thin))
    student.compare("spatial_prior", *trials, tolerance=1e-3)


@case("prior", "leading axes, and axes of size 1", "The decoder passes a whole batch.", 2)
def prior_shapes(student: Student) -> None:
    shapes = [(3, 4, 5), (2, 2, 2), (2, 3, 4, 5), (1, 1, 1)]
    student.compare("spatial_prior", *((boxes(*lead), torch.rand(N, 2)) for *lead, N in shapes))


@case("prior", "no Python loop over boxes or cells", "It runs in every layer of every step.")
def prior_loops(student: Student) -> None:
    few, many = ((boxes(n), torch.rand(n, 2)) for n in (2, 40))
    student.compare(without_loops, ("spatial_prior", few, many))


case.inputs_unchanged("prior", UNCHANGED)


# cost


def scene(
    counts: tuple[int, ...] = (3, 3), Q: int = 6, M: int = 3, C: int = 5, spread: float = 0.1
) -> tuple:
    B, true_labels = len(counts), labels(counts, M, C)
    guessed = boxes(B, Q, spread=spread)
    truth = boxes(B, M, spread=spread) * (true_labels >= 0)[..., None]
    return 2 * torch.randn(B, Q, C), guessed, true_labels, truth, pairwise_giou(guessed, truth)


@case("cost", "boxes that are all the same", "Then the class alone decides who is matched.", 4)
def class_cost(student: Student) -> None:
    student.compare(probes.real_costs, scene(spread=0))


@case("cost", "queries that rule out every class", "Then the boxes alone decide.", 4)
def box_cost(student: Student) -> None:
    logits, *rest = scene(spread=0.8)
    student.compare(probes.real_costs, (logits * 0 - 30, *rest))


@case("cost", "ordinary batches of several sizes", "The three terms must be in balance.", 5)
def whole_cost(student: Student) -> None:
    square, single = scene((4,) * 4, Q=4, M=4, C=4), scene((1,), Q=1, M=1, C=1)
    student.compare(probes.real_costs, scene(spread=0.8), scene((7,), M=7, C=30), square, single)


@case("cost", "padding", "Nearly every real batch has some.", 4)
def padded_cost(student: Student) -> None:
    student.compare(probes.real_costs, scene((1, 3, 0, 2)))


@case("cost", "no Python loop over images, queries or objects", "A step has thousands of pairs.", 2)
def cost_loops(student: Student) -> None:
    few, many = (scene((n,) * n, Q=n, M=n) for n in (2, 30))
    student.compare(without_loops, ("matching_cost", few, many))


case.inputs_unchanged("cost", UNCHANGED)


# matching


def costs(counts: tuple[int, ...], Q: int = 8, M: int = 4) -> tuple[Tensor, Tensor]:
    """Some queries are cheap for every object, so the objects compete for them."""
    B = len(counts)
    return torch.rand(B, Q, M) + torch.rand(B, Q, 1), labels(counts, M)


@case("matching", "each object has a clear favourite", "Each query must get its own object.", 3)
def favourites(student: Student) -> None:
    cost, true_labels = costs((4,))
    cost[0, [6, 1, 4, 2], range(4)] = 0
    student.compare(probes.pairs, (cost, true_labels))


@case("matching", "objects that want the same query", "Greedy choices miss the best total.", 5)
def rivals(student: Student) -> None:
    cost, true_labels = costs((6,) * 8, Q=6, M=6)
    student.compare(probes.pairs, costs((4,) * 8), (cost - 5, true_labels))


@case("matching", "padding that is cheap or costly", "It must never take an object's query.", 5)
def padded_matching(student: Student) -> None:
    cost, true_labels = costs((1, 2, 3, 4) * 4, Q=5)
    padding = true_labels[:, None] < 0
    student.compare(probes.pairs, *((cost.where(~padding, cost * k), true_labels) for k in (-9, 9)))


@case("matching", "images with no objects", "All their queries must learn silence.", 2)
def empty(student: Student) -> None:
    student.compare(probes.pairs, costs((0, 4, 0)), costs((0,), M=1))


@case("matching", "more objects than queries", "A crowd must not stop training.", 2)
def crowd(student: Student) -> None:
    student.compare(probes.pairs, costs((7, 7), Q=3, M=7), costs((4, 2, 5) * 3, Q=3, M=7))


@case("matching", "an int64 tensor of shape (B, Q)", "The loss indexes with it.", 2)
def matching_type(student: Student) -> None:
    student.compare("hungarian_match", costs((1, 1), M=1), costs((1,), Q=1, M=1))


case.inputs_unchanged("matching", UNCHANGED)


# loss


def matched(counts: tuple[int, ...] = (3, 3), Q: int = 6, **options: float) -> tuple:
    """A scene, and a random matching of it."""
    order = torch.stack([torch.randperm(Q) for _ in counts])
    assigned = order.where(order < torch.tensor(counts)[:, None], -1)
    return *scene(counts, Q, **options), assigned  # type: ignore[arg-type]


@case("loss", "an ordinary batch", "This one number is all that training minimises.", 4)
def total(student: Student) -> None:
    student.compare("set_loss", matched(), matched((1,), Q=1, M=1, C=1))


@case("loss", "the class term", "It raises one score for each object, and lowers the rest.", 3)
def class_term(student: Student) -> None:
    student.compare(probes.loss_gradient, ("logits", *matched()))


@case("loss", "the L1 term", "Only a matched query has a box to learn.", 2)
def l1_term(student: Student) -> None:
    student.compare(probes.loss_gradient, ("boxes", *matched()))


@case("loss", "the GIoU term", "Boxes must learn from it, and not from the score's target.", 3)
def giou_term(student: Student) -> None:
    student.compare(probes.loss_gradient, ("giou", *matched()))


@case("loss", "pairs whose GIoU is negative", "Early in training, many are.", 2)
def apart(student: Student) -> None:
    student.compare("set_loss", matched((3,) * 4, spread=1))


@case("loss", "uneven numbers of objects", "Every pair in the batch counts equally.", 2)
def uneven(student: Student) -> None:
    student.compare("set_loss", matched((1, 3, 0, 2)), matched((5, 1), Q=2, M=5))


@case("loss", "no pairs at all", "One NaN would ruin every weight.", 2)
def no_pairs(student: Student) -> None:
    student.compare("set_loss", matched((0, 0)))


@case("loss", "very large logits", "The logarithm of a rounded probability is infinite.")
def large_logits(student: Student) -> None:
    logits, *rest = matched()
    student.compare("set_loss", ((logits * 30).clamp(-100, 100), *rest))


case.inputs_unchanged("loss", UNCHANGED)


# map


@functools.cache
def prepare() -> tuple[tuple, Tensor, Split]:
    """What `train_detr` takes, and the features and labels of `val` in another order."""
    backbone = ps7_backbone()
    train, val = map(load_split, ["train", "val"])
    (features,), (val_features,) = (features_of(split, backbone) for split in (train, val))
    corners, true_labels = padded(train.objects.scaled(1 / train.sizes), len(train))
    val, (val_features,) = shuffled(val, val_features)
    return (features, corners, true_labels, len(train.classes)), val_features, val


@case(
    "map",
    "training and detecting with your code, with no NMS",
    "Only a right matching and loss teach the queries to share out the objects.",
    seconds=600,
    libraries=True,  # the given GIoU is torchvision's
)
def trained(student: Student) -> None:
    train, features, val = prepare()
    student.train_and_score(probes.train_and_detect, train, features, val.sizes, on=val)
