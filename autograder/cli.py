"""The `ps7` command. Each command imports what it needs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from detlab.files import SetupError

app = typer.Typer(
    help="Release, run and grade the PS7 object-detection assignment and its labs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Name = Annotated[str, Argument(help="ps7, or one of the labs.")]
Out = Annotated[Path, Option(help="The folder to write to.", file_okay=False)]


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
def release(out: Out, name: Name = "ps7") -> None:
    """Write the students' notebook, the solution, and the source for an nbgrader course."""
    from autograder.authoring import release
    from autograder.authoring.assignment import load

    release.release(load(name), out)
    print(f"Give students only {out / 'student' / name}.ipynb. The rest of {out} holds solutions.")


@app.command()
def run(
    out: Out, name: Name = "ps7", seed: Annotated[int, Option(help="The random seed.")] = 0
) -> None:
    """Run the solution, and write it as HTML with its metrics."""
    from autograder.authoring import run
    from autograder.authoring.assignment import load

    metrics = run.run(load(name), out, seed)
    result = "Done" if metrics["map"] is None else f"{metrics['map']:.1%} mAP"
    print(f"{result} in {metrics['seconds']:.0f} s. Data: {metrics['data']}")
    print(f"Open {out / name}.html")


@app.command()
def grade(
    submissions: Annotated[Path, Argument(help="A notebook, a folder, or a Canvas or Moodle zip.")],
    out: Out,
    assignment: Annotated[str, Option(help="ps7, or one of the labs.")] = "ps7",
    jobs: Annotated[int | None, Option(min=1, help="Default: one for each core.")] = None,
    gradebook: Annotated[
        Path | None, Option(help="A Canvas gradebook or Moodle worksheet to fill in a copy of.")
    ] = None,
    column: Annotated[str | None, Option(help="The gradebook's column for these grades.")] = None,
    no_sandbox: Annotated[
        bool, Option("--no-sandbox", help="Run students' code with all of your own rights.")
    ] = False,
) -> None:
    """Grade a class. Run it again to grade only what has changed."""
    from autograder import grading

    if no_sandbox:
        os.environ["PS7_SANDBOX"] = "none"
    if not grading.grade(submissions, assignment, out, jobs, gradebook, column):
        raise typer.Exit(1)


@app.command()
def gradescope(
    out: Annotated[Path, Option(help="The zip to write.", dir_okay=False)], name: Name = "ps7"
) -> None:
    """Write the Gradescope autograder zip."""
    from autograder.authoring.assignment import load
    from autograder.gradescope import archive as gradescope

    gradescope.write_zip(load(name), out)
    print(f"Upload {out} to Gradescope, and choose a container with 3 GB. It holds the solutions.")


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
    try:
        app()
    except (SetupError, OSError) as error:
        sys.exit(f"ps7: {error}")
