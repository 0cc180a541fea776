"""Plausible faults, and unusual answers that are right."""

from autograder.samples import Sample, fault

FLAWED = [
    fault("repeats_cells", "merge", '"bilinear"', '"nearest"'),
    fault("aligns_corners", "merge", '"bilinear"', '"bilinear", align_corners=True'),
    fault("always_doubles", "merge", "size=finer.shape[2:]", "scale_factor=2"),
    fault("skips_the_middle", "merge", "reversed(levels[:-1])", "levels[:-1][:1]"),
    fault("adds_in_place", "merge", "finer + enlarged", "finer.add_(enlarged)"),
    fault("adds_all_four", "distances", "points - ", "points + "),
    fault("clips", "distances", "dim=-1)", "dim=-1).clamp(0, 1)"),
    fault("is_plain_iou", "giou", " + (hull - union) / hull", ""),
    fault("divides_by_the_union", "giou", "union) / hull", "union) / union"),
    fault("does_not_clamp", "giou", ".clamp(min=0)", ""),
    fault("cuts_the_hull_off", "giou", "(hull - union) / hull", "1 - union / hull.detach()"),
    Sample(
        "giou_from_torchvision",
        ["giou"],
        bodies={"giou": "return generalized_box_iou_loss(boxes, targets)"},
        extra_cell="from torchvision.ops import generalized_box_iou_loss",
    ),
    fault("ranks_by_overlap", "assign", "alignment.where", "overlap.where"),
    fault("settles_by_alignment", "assign", "overlap.where", "alignment.where"),
    fault("ranks_cells_outside", "assign", "alignment.where(within, -1)", "alignment"),
    fault("fills_up_to_k", "assign", "True) & within", "True)"),
    fault("counts_the_edge", "assign", "points > ", "points >= "),
    fault("drops_overlaps_of_0", "assign", "strongest >= 0", "strongest > 0"),
    fault("needs_k_cells", "assign", "min(k, len(points))", "k"),
    fault(
        "picks_all_that_tie",
        "assign",
        "torch.zeros_like(within).scatter(2, favourites, True)",
        "(alignment >= alignment.where(within, -1).gather(2, favourites[..., -1:]))",
    ),
]

CORRECT = [
    Sample(
        "recursion_and_a_product",
        bodies={
            "merge": """
                first, *rest = levels
                if not rest:
                    return first.clone()
                return nn.Upsample(first.shape[-2:], mode="bilinear")(merge_levels(rest)) + first
            """,
            "distances": """
                return points.repeat(1, 2) + distances * distances.new_tensor([-1, -1, 1, 1])
            """,
        },
    ),
    Sample("epsilon", edits={"giou": ("/ union", "/ (union + 1e-8)")}),
    Sample(
        "ranks_by_sorting",
        bodies={
            "assign": """
                x, y = points.T
                x1, y1, x2, y2 = truth[..., None].unbind(2)
                outside = (x <= x1) | (x >= x2) | (y <= y1) | (y >= y2)
                rank = (-alignment).masked_fill(outside, torch.inf).argsort(2).argsort(2)
                lost = outside | (rank >= k)
                return overlap.masked_fill(lost, -torch.inf).argmax(1).masked_fill(lost.all(1), -1)
            """
        },
    ),
]

# Edits by benchmarks/mutants.py that leave the solution correct.
HARMLESS = {
    "down, across = (last - first).clamp(min=0).unbind(dim=1)": "they are multiplied",
    "strongest, claimant = overlap.where(picked, -2).max(dim=1)": "still below 0",
    "favourites = alignment.where(within, -2).topk(min(k, len(points))).indices": "still below 0",
}
