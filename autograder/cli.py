"""The `ps7` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from detlab.files import SetupError

if TYPE_CHECKING:
    from autograder.authoring.assignment import Assignment

app = typer.Typer(
    help="Release, run and grade the PS7 object-detection assignment and its labs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Name = Annotated[str, Argument(help="ps7, or one of the labs.")]
Out = Annotated[Path, Option(help="The folder to write to.", file_okay=False)]
ResultsPath = Annotated[Path, Option(help="The folder that `ps7 grade` wrote to.", file_okay=False)]
CourseFile = Annotated[
    Path | None, Option(help="Adapts the assignment. Default: ./course.toml, if there is one.")
]


def adapted(name: str, course: Path | None) -> "Assignment":
    from autograder.authoring.assignment import load
    from autograder.authoring.course import Course

    return load(name, Course.find(course) or Course())


@app.command()
def data(
    archive: Annotated[Path | None, Option(help="A tar or zip to unpack instead.")] = None,
    test: Annotated[bool, Option("--test", help="Get the test split.")] = False,
) -> None:
    """Download and verify VOC 2007 and the backbone."""
    from detlab.backbone import Backbone
    from detlab.voc import load_split
    from detlab.voc.dataset import data_folder
    from detlab.voc.download import fetch

    root = fetch(data_folder(), "test" if test else "trainval", archive)
    for name in ["test"] if test else ["train", "val"]:
        split = load_split(name)
        split.digest()
        print(f"{name}: {len(split):,} images, {len(split.objects):,} objects, in {root}")
    backbone = Backbone()
    backbone.trainable()
    print(f"backbone: {backbone.weights}")


@app.command()
def release(out: Out, name: Name = "ps7", course: CourseFile = None) -> None:
    """Write the students' notebook, the solution, and the source for an nbgrader course."""
    from autograder.authoring import release
    from autograder.judging.testing import check_tests

    assignment = adapted(name, course)
    check_tests(assignment)
    release.release(assignment, out)
    print(f"Give students only {out / 'student' / name}.ipynb. The rest of {out} holds solutions.")


@app.command()
def run(
    out: Out,
    name: Name = "ps7",
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    course: CourseFile = None,
) -> None:
    """Run the solution, and write it as HTML with its metrics."""
    from autograder.authoring import run

    metrics = run.run(adapted(name, course), out, seed)
    value = metrics["result"]
    result = "Done" if value is None else f"{value:.1%} {metrics['result_name']}"
    print(f"{result} in {metrics['seconds']:.0f} s. Data: {metrics['data']}")
    print(f"Open {out / name}.html")


@app.command()
def grade(
    out: Out,
    submissions: Annotated[
        Path | None,
        Argument(help="A notebook, a folder, or a Canvas or Moodle zip. Without it: what is due."),
    ] = None,
    assignment: Annotated[
        str | None, Option(help="ps7, or one of the labs. Default: as before, or ps7.")
    ] = None,
    gradebook: Annotated[
        Path | None, Option(help="A Canvas gradebook or Moodle worksheet. It is remembered.")
    ] = None,
    column: Annotated[str | None, Option(help="The gradebook's column for these grades.")] = None,
    student: Annotated[
        list[str] | None,
        Option(help="Whose the file is: an id, login, e-mail address or name. Twice for a pair."),
    ] = None,
    late: Annotated[bool, Option("--late", help="Mark these files as handed in late.")] = False,
    course: CourseFile = None,
    jobs: Annotated[int | None, Option(min=1, help="Default: one for each core.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Judge on the workers of this Dask scheduler.")
    ] = None,
    no_sandbox: Annotated[
        bool, Option("--no-sandbox", help="Run students' code with all of your own rights.")
    ] = False,
) -> None:
    """Grade a class, or add files to one. Only what has changed is graded."""
    from autograder import grading
    from autograder.recording import Executors
    from autograder.sandbox.client import chosen_mode, require_mode
    from autograder.workers import local_processes

    sandbox = "none" if no_sandbox else chosen_mode()
    executors: Executors = local_processes
    if scheduler:
        from autograder import cluster

        cluster.require_safe(scheduler)
        executors, jobs = partial(cluster.on_cluster, scheduler), jobs or cluster.JOBS
    else:
        require_mode(sandbox)
    if not grading.grade(
        submissions,
        assignment,
        out,
        jobs,
        gradebook,
        column,
        students=student or [],
        late=late,
        course=course,
        sandbox=sandbox,
        executors=executors,
    ):
        raise typer.Exit(1)


@app.command()
def marks(
    out: ResultsPath,
    files: Annotated[
        list[Path] | None, Argument(help="CSV files with student,exercise,points,comment.")
    ] = None,
) -> None:
    """Record points, comments and penalties. The formgrader's are picked up too."""
    from autograder.results import commands

    commands.marks(files or [], out)


@app.command()
def withdraw(
    student: Annotated[str, Argument(help="An id, login, e-mail address or name.")],
    out: ResultsPath,
    file: Annotated[
        int | None, Option(min=1, help="Its number on their staff page. Default: the latest.")
    ] = None,
) -> None:
    """Set a student's file aside, so that their earlier one counts again."""
    from autograder.results import commands

    commands.withdraw(student, file, out)


@app.command()
def gradescope(
    out: Annotated[Path, Option(help="The zip to write.", dir_okay=False)],
    name: Name = "ps7",
    course: CourseFile = None,
) -> None:
    """Write the Gradescope autograder zip."""
    from autograder.gradescope import archive

    archive.write_zip(adapted(name, course), out)
    print(f"Upload {out} to Gradescope. It holds the solutions.")
    print("Choose a container with 1.5 GB for PS7, or with 3 GB for a lab.")


@app.command()
def demo(out: Out = Path("out/demo")) -> None:
    """Release PS7, run its solution, and grade a small sample class."""
    from autograder import demo

    demo.demo(out)


@app.command(hidden=True)
def notebooks(names: Annotated[list[str] | None, Argument()] = None) -> None:
    """Write ps7.ipynb and labs/ again from the masters, in the current folder."""
    from autograder.authoring.assignment import assignment_names
    from autograder.authoring.release import repository_copy, write_notebook

    for name in names or assignment_names():
        write_notebook(*repository_copy(name, Path()))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # names, on Windows
    try:
        app()
    except (SetupError, OSError) as error:
        sys.exit(f"ps7: {error}")
