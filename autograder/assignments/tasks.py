"""Which task an assignment has."""

import importlib
import importlib.util
from collections.abc import Collection

from autograder.authoring.task import Task


def task_of(package: str, support_files: Collection[str]) -> Task:
    """The `TASK` in its task.py. A notebook that loads the photos needs none: it is about them."""
    if importlib.util.find_spec(f"{package}.task"):
        return importlib.import_module(f"{package}.task").TASK
    if "detlab/voc/__init__.py" in support_files:
        from autograder.assignments.detection import Detection

        return Detection()
    return Task()
