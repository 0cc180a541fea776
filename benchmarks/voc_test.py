"""Train the modern lab's final recipe on trainval, and score it on test with 11-point AP.

Only this figure is comparable with published VOC 2007 results. It needs the test split.
"""

from typing import Any

import typer

from autograder.authoring.assignment import load
from autograder.authoring.release import solution_notebook, source_notebook
from autograder.sandbox.statements import statements_of
from detlab.features import features_of
from detlab.metrics import evaluate
from detlab.modern.layers import Ensemble
from detlab.voc import load_split
from detlab.voc.dataset import GENERATED_NOTICE


def solution() -> dict[str, Any]:
    """The solved notebook's imports, definitions and constants. Nothing is trained."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for cell in solution_notebook(source_notebook(load("modern"), standalone=False)).cells:
        if cell.cell_type == "code":
            for statement in statements_of(cell.source, 0):
                constant = any(map(str.isupper, statement.binds))
                if constant or statement.kind in ("import", "definition"):
                    exec(statement.source, namespace)
    return namespace


def main(train_on: str = "trainval", score_on: str = "test", seed: int = 0) -> None:
    train, test = load_split(train_on), load_split(score_on)
    lab = solution()
    lab["SEED"] = seed
    backbone, design = lab["large_backbone"](), lab["FINAL"]
    views, classes = lab["two_views"](train), len(train.classes)
    heads = [lab["train_detector"](design, views, classes, run) for run in range(lab["HEADS"])]
    found = lab["find_objects"](Ensemble(heads), design, features_of(test, backbone))
    evaluation = evaluate(found.scaled(test.sizes), test.objects)
    for label, ap in evaluation.ap(eleven_point=True).items():
        print(f"{test.classes[label]:<16}{ap:6.1%}")
    print(
        f"Trained on {len(train):,} {train_on} images, scored on {len(test):,} {score_on} images: "
        f"{evaluation.map_11_point:.1%} 11-point mAP ({evaluation.map:.1%} all-point)"
    )
    if test.generated:
        print(GENERATED_NOTICE)


if __name__ == "__main__":
    typer.run(main)
