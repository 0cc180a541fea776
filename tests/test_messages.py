"""What the visible checks tell a student, for every untouched exercise and every flawed sample."""

import ast
import contextlib
import functools

import pytest

from autograder.authoring.assignment import assignment_names, load
from autograder.authoring.master import SOLUTION
from autograder.samples import fault
from detlab.checks import examples

NAMES = ["ps7", "evaluation", "classical", "two_stage", "detr", "modern"]
TORCHVISION = "uses torchvision. An answer that does so earns no points."
CHANGED = "your code changed one of its inputs"
SHAPE = "Start with the shape"

# By sample: the words that point to its mistake, for each exercise that it loses.
TOLD = {
    "ps7": {
        "prediction_squeezes_the_batch": "Did an axis of size 1 come or go?",
        "prediction_has_channels_in_blocks": "which of the new axes changes fastest?",
        "prediction_reshapes_without_permuting": "can split an axis but cannot move one",
        "prediction_skips_the_net": "never runs `self.net`",
        "prediction_assumes_7_by_7": "shape '[1, 1, 5, 7, 7]' is invalid",
        "prediction_assumes_two_boxes": "shape '[1, 2, 5, 1, 1]' is invalid",
        "prediction_applies_softmax": "The loss applies the softmax itself",
        "prediction_edits_the_sigmoid_in_place": "Autograd needs a tensor that you write into",
        "proposals_uses_tx_for_y": "Which moves the centre down?",
        "proposals_uses_the_full_size": "from a box's centre to its edge",
        "proposals_swaps_w_and_h": "How many cells wide is it, and how many high?",
        "proposals_cuts_the_gradient": "`.detach()`",
        "proposals_clips": "not clipped",
        "proposals_names_cuda": "names a device",
        "proposals_changes_its_input": CHANGED,
        "iou_gives_nan": "What is 0 / 0",
        "iou_does_not_clamp": "width and its height are both negative",
        "iou_counts_pixels": "continuous, not pixel numbers",
        "iou_floors_the_union_at_1": "Areas may be well below 1",
        "iou_takes_negatives_for_padding": "It is not padding",
        "iou_uses_view": "not laid out in order in memory",
        "iou_loops": "does it loop over the boxes",
        "iou_from_torchvision": TORCHVISION,
        "iou_is_wrong_and_nms_has_it_as_a_default": "how often is the shared part counted?",
        "loss_counts_all_but_positives": "Is 'negative' the same as 'not positive'?",
        "loss_forgets_a_weight": "The box loss alone is 0.25 here. What is its weight?",
        "loss_swaps_rows_and_columns": "Are its axes and sizes the right ones?",
        "loss_cuts_a_gradient": "`.detach()`",
        "loss_counts_a_shared_cell_once": "needs two rows of logits",
        "nms_suppresses_nothing": "what happens to the other?",
        "nms_suppresses_at_equality": "at the threshold, or only above it?",
        "nms_ignores_topk": "Do you stop at `topk` boxes",
        "nms_misses_topk_of_1": "even if that is 1?",
        "nms_cuts_to_topk_first": "the boxes that you look at, or those that you keep?",
        "nms_gives_float_indices": "Which dtype",
        "nms_squeezes_its_result": "Did an axis of size 1 come or go?",
        "nms_never_ends": "rely on each kept box suppressing itself?",
        "nms_squeezes_its_survivors": "Does a `squeeze` or an index drop one too many?",
        "nms_changes_a_list_in_its_loop": "change a list while looping over it",
        "nms_counts_one_area_twice": "each box's own area",
        "nms_drops_on_nan": "What is 0 / 0",
        "nms_from_torchvision": TORCHVISION,
    },
    "evaluation": {
        "matching_gives_a_second_choice": "COCO gives it a second choice",
        "matching_misses_at_the_threshold": "reach the threshold, or pass it?",
        "matching_punishes_difficult_objects": "hits on a difficult object are ignored",
        "curve_counts_ignored_detections": "has no point on the curve",
        "ap_has_no_envelope": "Fill its dips first",
        "ap_needs_more_than_the_level": "A recall that equals the level counts",
        "mean_skips_undetected_classes": "escape a class by never naming it",
        "soft_nms_sorts_only_once": "as they were, or as they are now?",
    },
    "classical": {
        "windows_miss_the_last_column": "In how many places",
        "hog_pads_with_zeros": "What lies beyond the image's border?",
        "hog_counts_cells_that_do_not_exist": "What does e's mean divide by?",
        "svm_takes_the_mean": "summed, or averaged?",
        "mining_ignores_the_margin": "Which scores cost the SVM something?",
        "mining_needs_an_object": "a photo with no car",
        "cascade_scores_every_window": "must see only the survivors",
        "cascade_loses_the_indices": "which row of `boxes`?",
    },
    "two_stage": {
        "wrong_sizes": [
            "Whose size is the shift measured in?",
            "the old size or in the new one?",
            "Which way is each edge rounded?",
            "the number of objects, or of regions?",
            "the width over the height",
        ],
        "small_slips": [
            "the log of the plain ratio",
            "Nothing is clipped",
            "`.detach()`",
            "The line must meet the parabola",
            "The stride is 10 here",
        ],
        "library_shortcuts": [
            "uses torch.nn.functional.adaptive_max_pool2d",
            "uses torch.nn.functional.smooth_l1_loss",
        ],
    },
    "detr": {
        "attention_normalises_over_queries": "Which axis is that?",
        "attention_scales_by_the_values": "What is d, and whose length is it?",
        "prior_swaps_w_and_h": "Which size goes with x",
        "cost_uses_softmax": "Do the classes compete",
        "cost_trips_on_padding": "can -1 be used as an index",
        "matching_drops_padding_afterwards": "If the solver sees the padding",
        "loss_learns_through_the_target": "Which one should carry a gradient?",
        "loss_rounds_the_probability": "never takes the logarithm of 0?",
        "loss_divides_by_zero": "What do you divide by when there are no pairs?",
    },
    "modern": {
        "merge_repeats_cells": "repeats the nearest cell",
        "merge_aligns_corners": "lines up the corner cells' centres",
        "merge_always_doubles": "Where does your target size come from?",
        "merge_skips_the_middle": "pass through the middle one",
        "merge_adds_in_place": CHANGED,
        "distances_adds_all_four": "Which sides lie before the point",
        "distances_clips": "Nothing is clipped",
        "giou_is_plain_iou": "That is 1 − IoU",
        "giou_divides_by_the_union": "a share of which area?",
        "giou_does_not_clamp": "both negative?",
        "giou_cuts_the_hull_off": "the gradient comes through the hull",
        "giou_from_torchvision": TORCHVISION,
        "assign_ranks_by_overlap": "best cells by alignment",
        "assign_settles_by_alignment": "Which number settles that?",
        "assign_ranks_cells_outside": "ruling out the cells outside",
        "assign_fills_up_to_k": "Is each one a candidate?",
        "assign_counts_the_edge": "strictly inside?",
        "assign_drops_overlaps_of_0": "Is a candidate with 0 still one?",
        "assign_needs_k_cells": "How many cells can `topk` return?",
        "assign_picks_all_that_tie": "Any k of them will do, but no more",
    },
}


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    monkeypatch.setattr(examples, "SECONDS", 0.2)


@functools.cache
def compiled(source):
    """A cell's imports, definitions and constants, and its `checks`."""
    return [
        compile(ast.Module([node], []), "cell", "exec")
        for node in ast.parse(source).body
        for target in [ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else ""]
        if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        or target.isupper()
        or target == "checks"
    ]


def told(notebook, exercises):
    namespace = {"__name__": "__main__"}
    for cell in notebook.cells:
        if cell.cell_type == "code" and "setup" not in cell.metadata.get("tags", []):
            for code in compiled(cell.source):
                with contextlib.suppress(NameError):  # a constant that needs the data
                    exec(code, namespace)
    checks = namespace["checks"]
    return [
        str(examples.first_failure(checks.exercises[id], namespace, checks.off_limits))
        for id in exercises
    ]


@pytest.mark.parametrize("name", assignment_names())
def test_every_untouched_exercise_is_called_unfinished(name):
    notebook = load(name).master()
    for cell in notebook.cells:
        cell.source = SOLUTION.sub(r"\1raise NotImplementedError()\n", cell.source)
    messages = told(notebook, [exercise.id for exercise in load(name).exercises if exercise.names])
    unfinished = "is unfinished. Replace its `raise NotImplementedError()` with your code."
    assert set(messages) == {unfinished}


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        pytest.param(name, sample, id=f"{name}-{sample.name}")
        for name in NAMES
        for sample in load(name).module("samples").FLAWED
    ],
)
def test_every_flawed_sample_is_told_its_own_mistake(name, sample):
    words = TOLD[name][sample.name]
    messages = told(sample.apply(load(name).master(), load(name)), sample.loses)
    for expected, message in zip(
        [words] if isinstance(words, str) else words, messages, strict=True
    ):
        assert expected in message


@pytest.mark.parametrize(
    ("name", "exercise", "old", "new", "words"),
    [
        ("ps7", "prediction", "dim=-1", "dim=1", SHAPE),
        ("ps7", "prediction", "2:4]", "2:]", SHAPE),
        ("ps7", "prediction", ", raw[:, 5 * A :]", "", "Return 3 results"),
        ("ps7", "prediction", "raw = self", "features.view(7); raw = self", "is invalid for input"),
        ("ps7", "prediction", "self.net(", "self.nett(", "no attribute 'nett'"),
        ("ps7", "proposals", "dim=-1", "dim=0", SHAPE),
        ("ps7", "proposals", "torch.cat", "torch.stack", SHAPE),
        ("ps7", "proposals", "grid: Tensor, ", "", "Keep the `def` line"),
        ("ps7", "iou", "torch.maximum", "F.relu", "Is that name spelled correctly"),
        ("ps7", "loss", "return (", "return float(", "not a Python number"),
        ("two_stage", "encode", "dim=-1", "dim=0", SHAPE),
        ("modern", "distances", "dim=-1", "dim=1", SHAPE),
        ("detr", "prior", ".sum(dim=-1)", ".sum(dim=-2)", SHAPE),
    ],
)
def test_a_slip_gets_a_hint_about_the_slip_and_not_the_example(name, exercise, old, new, words):
    notebook = fault("slip", exercise, old, new).apply(load(name).master(), load(name))
    (message,) = told(notebook, [exercise])
    assert words in message and "go through a sigmoid" not in message


@pytest.mark.parametrize("name", NAMES)
def test_no_cell_uses_prod_which_colab_may_fail_to_compile(name):
    assert not [cell.id for cell in load(name).master().cells if ".prod(" in cell.source]
