"""One folder for each assignment. docs/authoring.md explains them."""

import importlib
from collections.abc import Collection

from autograder.authoring.task import Task


def task_of(name: str, notebook_imports: Collection[str]) -> Task:
    """The assignment's `TASK`. A notebook that loads the photos needs none: it is about them."""
    if task := getattr(importlib.import_module(f"{__name__}.{name}"), "TASK", None):
        return task
    if "detlab.voc" in notebook_imports:
        from autograder.assignments.detection import Detection

        return Detection()
    return Task()
