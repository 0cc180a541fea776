"""From a master to the notebooks that people get, through nbgrader."""

import io
import logging
import os
import re
import sysconfig
import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
from nbformat import NotebookNode
from nbgrader.converters import GenerateAssignment
from nbgrader.converters.base import BaseConverter, NbGraderException
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.bundle import setup_cell
from autograder.authoring.master import SOLUTION, grade_id, is_test
from autograder.authoring.signposts import add_signposts
from detlab.files import SetupError, replacing

CONFIG = """\
# Has nbgrader grade PS7's assignments in a sandbox. Other assignments are graded as before.
import os

from autograder.plugin import configure

for name, value in {variables!r}.items():
    os.environ.setdefault(name, value)
configure(get_config())
"""


def hidden_tests(assignment: str, exercise: str) -> str:
    """A test cell's hidden part. The tests themselves stay in the assignment's hidden.py."""
    return (
        "### BEGIN HIDDEN TESTS\n"
        "from autograder.plugin import points\n"
        f"points({assignment!r}, {exercise!r})\n"
        "### END HIDDEN TESTS"
    )


def source_notebook(assignment: Assignment, standalone: bool = True) -> NotebookNode:
    """What nbgrader calls the source. Unless `standalone`, it needs the project installed."""
    task = assignment.task
    mark = assignment.pass_mark() if standalone else assignment.default_pass_mark()
    words = {id: f"{points:g}" for id, points in assignment.points.items()}
    words |= {"pass_mark": f"{100 * mark:g}%", **task.words(for_release=standalone)}

    def word(found: re.Match[str]) -> str:
        if found[1] not in words:
            raise SetupError(
                f"{assignment.name}'s text has {found[0]}, which nothing fills in. Correct it in "
                f"master.py or course.toml. The names are {', '.join(words)}."
            )
        return words[found[1]]

    notebook = assignment.master()
    if assignment.course.text:
        notebook.metadata["ps7_course"] = assignment.course.text
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\{\{ *([A-Za-z_][\w-]*) *\}\}", word, cell.source)
        elif is_test(cell):
            cell.source += "\n" + hidden_tests(assignment.name, str(grade_id(cell)))
        elif "setup" in cell.metadata.get("tags", []):
            cell.source = "# This copy runs where the project is installed. Students get the one\n"
            cell.source += (
                "# that `ps7 release` writes, which carries its support code in this cell."
            )
            if standalone:
                folder = f"{assignment.name}_files"
                cell.source = setup_cell(assignment.support, folder, task.release_environment())
                cell.metadata.update(cellView="form", jupyter={"source_hidden": True})
    set_constant(notebook, "PASS_MARK", mark)
    add_signposts(notebook)
    return notebook


def set_constant(notebook: NotebookNode, name: str, value: Any) -> None:
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.source = re.sub(rf"^{name} = \S+", f"{name} = {value!r}", cell.source, flags=re.M)


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    with replacing(path) as partial:
        nbformat.write(notebook, partial)


def write_source(source: NotebookNode, course: Path) -> None:
    """Put the assignment and the config into a folder of nbgrader's layout."""
    name = source.metadata.ps7
    write_notebook(source, course / "source" / name / f"{name}.ipynb")
    config = course / "nbgrader_config.py"
    if not config.exists():
        variables = load(name).task.local_environment()
        config.write_text(CONFIG.format(variables=variables), encoding="utf-8")


def convert(converter: type[BaseConverter], config: Config, **course: str) -> None:
    """Run one of nbgrader's steps quietly. If it fails, the exception holds what it logged."""
    log, errors = logging.Logger("nbgrader", logging.ERROR), io.StringIO()
    log.addHandler(logging.StreamHandler(errors))
    config.CourseDirectory.update(course)
    # nbgrader runs `alembic`, which is not on the PATH unless the environment has been activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    try:
        with patch.dict(os.environ, PATH=path), warnings.catch_warnings(action="ignore"):
            converter(CourseDirectory(config=config), config=config, log=log, force=True).start()
    except NbGraderException:
        raise NbGraderException(errors.getvalue()) from None


def generate(source: NotebookNode, course: Path, no_database: bool = False) -> NotebookNode:
    """`nbgrader generate_assignment` in `course`. Returns the students' notebook."""
    name = source.metadata.ps7
    write_source(source, course)
    config = Config({"GenerateAssignment": {"no_database": no_database}})
    config.SaveCells.enabled = not no_database
    try:
        convert(GenerateAssignment, config, root=str(course.absolute()), assignment_id=name)
    except NbGraderException as error:
        if "submissions associated" not in str(error):
            raise SetupError(f"nbgrader refused {name}'s notebook:\n{error}") from None
        raise SetupError(
            f"Graded cells have been added to {name}, or removed, since {course.parent} was "
            "graded. nbgrader cannot change that in a gradebook, so choose a new --out."
        ) from None
    return nbformat.read(course / "release" / name / f"{name}.ipynb", 4)


def student_notebook(source: NotebookNode) -> NotebookNode:
    with tempfile.TemporaryDirectory() as course:
        return generate(source, Path(course), no_database=True)


def solution_notebook(source: NotebookNode) -> NotebookNode:
    """The students' notebook with the answers filled in. It has no hidden tests either."""
    notebook = student_notebook(source)
    solved = {cell.id: cell.source for cell in source.cells}
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("solution"):
            cell.source = SOLUTION.sub(r"\2", solved[cell.id]).rstrip()
    return notebook


def release(assignment: Assignment, out: Path) -> None:
    source, file = source_notebook(assignment), f"{assignment.name}.ipynb"
    write_notebook(student_notebook(source), out / "student" / file)
    write_notebook(solution_notebook(source), out / "solution" / file)
    write_source(source, out / "nbgrader")


def repository_copy(name: str, root: Path) -> tuple[NotebookNode, Path]:
    """The students' notebook as it is committed, and where: ps7.ipynb, or in labs/."""
    notebook = student_notebook(source_notebook(load(name), standalone=False))
    return notebook, root / ("" if name == "ps7" else "labs") / f"{name}.ipynb"
