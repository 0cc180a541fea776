"""Faults that students really make, and unusual answers that are right."""

from autograder.samples import Sample, fault

RATIO = "shared / (area_a + area_b - shared).clamp(min=1e-12)"
INDICES = "torch.tensor(winners[:topk], dtype=torch.int64)"
BY_SELF_SUPPRESSION = """
    order, keep = scores.argsort(descending=True), []
    while len(order) and (topk is None or len(keep) < topk):
        keep.append(int(order[0]))
        order = order[iou(boxes[order[:1]], boxes[order])[0] <= iou_threshold]
    return torch.tensor(keep, dtype=torch.int64)
"""
BY_SHRINKING = BY_SELF_SUPPRESSION.replace(
    "order[iou(boxes[order[:1]], boxes[order])[0]",
    "order[1:][iou(boxes[order[:1]], boxes[order[1:]])[0]",
)
BARE_IOU = """
    def bare_iou(p, q):
        both = (p[2:].minimum(q[:, 2:]) - p[:2].maximum(q[:, :2])).clamp(min=0).prod(1)
        return both / ((p[2:] - p[:2]).prod() + (q[:, 2:] - q[:, :2]).prod(1) - both)
"""
ON_LISTS = """
    def area(b):
        return (b[2] - b[0]) * (b[3] - b[1])

    def overlap(p, q):
        w, h = min(p[2], q[2]) - max(p[0], q[0]), min(p[3], q[3]) - max(p[1], q[1])
        both = max(w, 0) * max(h, 0)
        return both / (area(p) + area(q) - both + 1e-8)

    corners, keep = boxes.tolist(), []
    left = sorted(range(len(corners)), key=lambda i: -scores[i].item())
    while left and len(keep) != topk:
        keep.append(left.pop(0))
        for i in list(left):
            if overlap(corners[keep[-1]], corners[i]) > iou_threshold:
                left.remove(i)
    return torch.LongTensor(keep)
"""


FLAWED = [
    fault("squeezes_the_batch", "prediction", "per_box[..., 4],", "per_box[..., 4:].squeeze(),"),
    fault(
        "has_channels_in_blocks",
        "prediction",
        "reshape(B, A, 5, H, W).permute(0, 1, 3, 4, 2)",
        "reshape(B, 5, A, H, W).permute(0, 2, 3, 4, 1)",
    ),
    fault(
        "reshapes_without_permuting",
        "prediction",
        "reshape(B, A, 5, H, W).permute(0, 1, 3, 4, 2)",
        "reshape(B, A, H, W, 5)",
    ),
    fault("skips_the_net", "prediction", "self.net(features)", "features"),
    fault("assumes_7_by_7", "prediction", "5, H, W)", "5, 7, 7)"),
    fault("assumes_two_boxes", "prediction", "A = self.num_boxes", "A = 2"),
    fault("applies_softmax", "prediction", "raw[:, 5 * A :]", "raw[:, 5 * A :].softmax(1)"),
    fault(
        "edits_the_sigmoid_in_place",
        "prediction",
        "offsets = torch.cat([per_box[..., :2] - 0.5, per_box[..., 2:4]], dim=-1)",
        "per_box[..., :2] -= 0.5; offsets = per_box[..., :4]",
    ),
    fault("uses_tx_for_y", "proposals", "offsets[..., :2]", "offsets[..., :1]"),
    fault("uses_the_full_size", "proposals", " / 2", ""),
    fault("swaps_w_and_h", "proposals", "[W, H]", "[H, W]"),
    fault("cuts_the_gradient", "proposals", "offsets[..., 2:]", "offsets.detach()[..., 2:]"),
    fault("clips", "proposals", "dim=-1)", "dim=-1).clamp(min=0)"),
    fault("names_cuda", "proposals", "new_tensor([W, H])", "new_tensor([W, H]).cuda()"),
    fault(
        "changes_its_input",
        "proposals",
        "offsets[..., 2:] * offsets.new_tensor([W, H])",
        "offsets[..., 2:].mul_(offsets.new_tensor([W, H]))",
    ),
    fault("gives_nan", "iou", ".clamp(min=1e-12)", ""),
    fault("does_not_clamp", "iou", ".clamp(min=0)", ""),
    fault("counts_pixels", "iou", "(bottom_right - top_left)", "(bottom_right - top_left + 1)"),
    fault("floors_the_union_at_1", "iou", "min=1e-12", "min=1"),
    fault("takes_negatives_for_padding", "iou", RATIO, f"{RATIO} * (a[..., 0] >= 0)"),
    fault(
        "uses_view",
        "iou",
        "boxes1[..., :, None, :]",
        "boxes1.view(-1, 4).view(*boxes1.shape[:-1], 1, 4)",
    ),
    fault(
        "loops",
        "iou",
        f"return {RATIO}",
        f"rows = {RATIO}\n"
        "    for i in range(rows.shape[-2]):\n"
        "        rows[..., i, :] = rows[..., i, :] * 1\n"
        "    return rows",
    ),
    Sample(
        "iou_from_torchvision",
        ["iou"],
        bodies={"iou": "return torchvision.ops.box_iou(boxes1, boxes2).nan_to_num()"},
        extra_cell="import torchvision",
    ),
    Sample(
        "iou_is_wrong_and_nms_has_it_as_a_default",
        ["iou"],
        {"iou": (" - shared)", ")"), "nms": ("None = None", "None = None, iou=iou")},
    ),
    fault("counts_all_but_positives", "loss", "confidence[negative]", "confidence[~positive]"),
    fault("forgets_a_weight", "loss", "3 * box_loss", "box_loss"),
    fault("swaps_rows_and_columns", "loss", "which_row, which_column]", "which_column, which_row]"),
    fault("cuts_a_gradient", "loss", "offsets[positive]", "offsets[positive].detach()"),
    fault(
        "counts_a_shared_cell_once",
        "loss",
        "class_logits[which_image, :, which_row, which_column]",
        "class_logits.permute(0, 2, 3, 1)[positive.any(1)]",
    ),
    fault("suppresses_nothing", "nms", "> iou_threshold", "> 2"),
    fault("suppresses_at_equality", "nms", "> iou_threshold", ">= iou_threshold"),
    fault("ignores_topk", "nms", "[:topk]", ""),
    fault("misses_topk_of_1", "nms", "[:topk]", "[: 2 if topk == 1 else topk]"),
    fault("cuts_to_topk_first", "nms", "True).tolist()", "True).tolist()[:topk]"),
    fault("gives_float_indices", "nms", "torch.int64", "torch.float32"),
    fault("squeezes_its_result", "nms", INDICES, f"{INDICES}.squeeze()"),
    Sample("nms_never_ends", ["nms"], bodies={"nms": BY_SELF_SUPPRESSION}),
    fault(
        "squeezes_its_survivors",
        "nms",
        "[0] <= iou_threshold]",
        "[0].le(iou_threshold).nonzero().squeeze()]",
        BY_SHRINKING,
    ),
    fault("changes_a_list_in_its_loop", "nms", "in list(left)", "in left", ON_LISTS),
    fault("counts_one_area_twice", "nms", "area(p) + area(q)", "area(p) + area(p)", ON_LISTS),
    fault(
        "drops_on_nan",
        "nms",
        "iou(boxes[order[:1]], boxes[order[1:]])[0]",
        "bare_iou(boxes[order[0]], boxes[order[1:]])",
        BARE_IOU + BY_SHRINKING,
    ),
    Sample(
        "nms_from_torchvision",
        ["nms"],
        bodies={"nms": "return library_nms(boxes, scores, iou_threshold)[:topk]"},
        extra_cell="from torchvision.ops import nms as library_nms",
    ),
]

CORRECT = [
    Sample("masks", edits={"iou": (RATIO, f"torch.where(shared > 0, {RATIO}, 0)")}),
    Sample("epsilon", edits={"iou": (").clamp(min=1e-12)", " + 1e-8)")}),
    Sample(
        "repeat_and_transpose",
        bodies={
            "iou": """
                lead, N, M = [1] * (boxes1.dim() - 2), boxes1.shape[-2], boxes2.shape[-2]
                a = boxes1.unsqueeze(-3).repeat(*lead, M, 1, 1)
                b = boxes2.unsqueeze(-2).repeat(*lead, 1, N, 1)
                w = torch.min(a[..., 2], b[..., 2]) - torch.max(a[..., 0], b[..., 0])
                h = torch.min(a[..., 3], b[..., 3]) - torch.max(a[..., 1], b[..., 1])
                both = w * h * (w > 0) * (h > 0)
                print(both.shape)
                return (both / (area(a) + area(b) - both + EPSILON)).transpose(-1, -2)
            """
        },
        extra_cell="""
            EPSILON = 1e-8

            def area(b):
                return (b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1])
        """,
    ),
    Sample(
        "matrix_product",
        bodies={
            "proposals": """
                H, W = offsets.shape[2:4]
                rows = [[1, 0, 1, 0], [0, 1, 0, 1], [-W / 2, 0, W / 2, 0], [0, -H / 2, 0, H / 2]]
                return offsets @ offsets.new_tensor(rows) + grid.repeat(1, 1, 2)
            """
        },
    ),
    Sample("nms_on_lists", bodies={"nms": ON_LISTS}),
    Sample("nms_by_shrinking", bodies={"nms": BY_SHRINKING}),
    Sample(
        "nms_by_argmax",
        bodies={
            "nms": """
                left, keep = scores.clone(), []
                while (left > -math.inf).any() and len(keep) != topk:
                    best = left.argmax().item()
                    warnings.warn("kept a box")
                    keep.append(best)
                    left[iou(boxes[best][None], boxes)[0] > iou_threshold] = -math.inf
                    left[best] = -math.inf
                return torch.as_tensor(np.array(keep, dtype=np.int64))
            """
        },
        extra_cell="import math, warnings\nimport numpy as np",
    ),
    Sample(
        "edited_init",
        edits={"prediction": ("nn.Dropout2d(0.2),", "nn.Dropout2d(1.0),")},
    ),
    Sample(
        "layer_added_to_init",
        bodies={
            "prediction": """
                boxes, logits = self.net(features).split([5 * self.num_boxes, self.num_classes], 1)
                boxes = self.squash(torch.stack(boxes.split(5, dim=1), dim=1)).movedim(2, -1)
                return boxes[..., :4] - boxes.new_tensor([0.5, 0.5, 0, 0]), boxes[..., 4], logits
            """
        },
        edits={"prediction": ("  # A\n", "\n        self.squash = nn.Sigmoid()\n")},
    ),
]

# Edits by benchmarks/mutants.py that leave the solution correct.
HARMLESS = {
    "down, across = (bottom_right - top_left).clamp(min=0).unbind(dim=-1)": "they are multiplied",
    "b, a = boxes1[..., :, None, :], boxes2[..., None, :, :]": "IoU is symmetric",
    "a, b = boxes2[..., None, :, :], boxes1[..., :, None, :]": "IoU is symmetric",
}
