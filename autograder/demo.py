"""`make demo`: the whole product once, on a sample class with the usual mess in it."""

import copy
import csv
import os
import shutil
import zipfile
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.master import grade_id
from autograder.authoring.release import release
from autograder.authoring.run import run
from autograder.grading import grade
from autograder.samples import Sample
from autograder.sandbox import confine
from detlab.files import SetupError
from detlab.voc.dataset import GENERATED_NOTICE, on_disk, settings
from detlab.voc.generated import generate

DOUBTFUL = Sample(  # it needs a file that was uploaded to Colab, and not handed in
    "doubtful",
    edits={"loss": ("3 * box_loss", "BOX_WEIGHT * box_loss")},
    extra_cell="from my_settings import BOX_WEIGHT",
)


def messy(solution: NotebookNode, untouched: NotebookNode) -> NotebookNode:
    """Right answers, after a long evening in Colab."""
    notebook = copy.deepcopy(solution)
    stub = next(cell for cell in untouched.cells if grade_id(cell) == "nms_answer")
    answers = [cell for cell in notebook.cells if str(grade_id(cell)).endswith("_answer")]
    for cell in answers:
        cell.source = f"%%time\nimport google.colab\n!nvidia-smi\n{cell.source}\nprint('works?')"
    notebook.cells = [
        new_code_cell("from google.colab import drive\ndrive.mount('/content/drive')"),
        new_code_cell("!pip install -q torchinfo\n%matplotlib inline"),
        *(cell for cell in notebook.cells[::2] if cell not in answers),
        *reversed(answers),
        *(new_code_cell(cell.source) for cell in (answers[2], stub)),
        new_code_cell("iou = iou(torch.rand(3, 4), torch.rand(3, 4))\nwhile True:\n    pass"),
        new_code_cell("this is not Python"),
    ]
    for number, cell in enumerate(notebook.cells):
        cell.update(metadata={}, id=f"cell-{number}")
    return notebook


def sample_class(assignment: Assignment, released: Path, path: Path) -> dict[str, set[str] | str]:
    """Write a Canvas zip. Returns, by name, the exercises that must lose points, or the status."""
    solution, untouched = (
        nbformat.read(released / kind / "ps7.ipynb", 4) for kind in ("solution", "student")
    )
    samples = assignment.module("samples")
    edited = {s.name: s.apply(solution, assignment) for s in [*samples.FLAWED, *samples.CORRECT]}
    text = nbformat.writes
    everything = {exercise.id for exercise in assignment.exercises}
    students: dict[str, tuple[list[tuple[str, str]], set[str] | str]] = {
        "solution": ([("ps7.ipynb", text(solution))], set()),
        "untouched": ([("ps7.ipynb", text(untouched))], everything),
        "messy": ([("Copy of ps7 (1).ipynb", text(messy(solution, untouched)))], set()),
        "unusual": ([("ps7.ipynb", text(edited["nms_on_lists"]))], set()),
        "nan": ([("ps7.ipynb", text(edited["iou_gives_nan"]))], {"iou"}),
        "equality": ([("ps7.ipynb", text(edited["nms_suppresses_at_equality"]))], {"nms"}),
        "endless": ([("ps7.ipynb", text(edited["nms_never_ends"]))], {"nms"}),
        "cuda": ([("ps7.ipynb", text(edited["proposals_names_cuda"]))], {"proposals", "map"}),
        "library": ([("ps7.ipynb", text(edited["iou_from_torchvision"]))], {"iou", "map"}),
        "doubtful": ([("ps7.ipynb", text(DOUBTFUL.apply(solution, assignment)))], "needs_review"),
        "twice": ([("ps7.ipynb", text(untouched)), ("ps7-1.ipynb", text(solution))], set()),
        "truncated": ([("ps7.ipynb", text(solution)[:9000])], "corrupt"),
        "printout": ([("ps7.pdf", "%PDF-1.7\n")], "pdf"),
        "script": ([("ps7.py", "def iou(boxes1, boxes2): ...\n")], "python_export"),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for id, (name, (files, _)) in enumerate(students.items(), 101):
            for attempt, (file, content) in enumerate(files):
                archive.writestr(f"{name}_{id}_{id}{attempt}_{file}", content)
    return {name: outcome for name, (_, outcome) in students.items()}


def demo(out: Path) -> None:
    if not on_disk():
        os.environ["PS7_DATA"] = str((out / "generated").absolute())
        if not on_disk():
            generate(out / "generated")
        print(GENERATED_NOTICE, "Run `ps7 data` to get the real set.")
    ps7 = load("ps7")
    release(ps7, out / "release")
    metrics = run(ps7, out / "run")
    print(f"The solution reaches {metrics['map']:.1%} mAP in {metrics['seconds']:.0f} s.\n")

    empty = out / "course.toml"  # so that a course.toml in the current folder changes nothing
    empty.write_text("")
    expected = sample_class(ps7, out / "release", out / "submissions.zip")
    shutil.rmtree(out / "results", ignore_errors=True)  # the demo's own, from an earlier run
    if reason := confine.why_not():
        print(
            f"This machine has no sandbox, because {reason}. The samples are our own code, so they "
            "run without one. For a real class, see docs/container.md."
        )
    sandbox = "none" if reason else "kernel"
    grade(out / "submissions.zip", "ps7", out / "results", course=empty, sandbox=sandbox)
    print(f"\n{'sample':<12}{'status':<19}{'total':>6}  loses points in")
    with (out / "results" / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            name = row["student"].partition("_")[0]
            lost = [e.id for e in ps7.exercises if row[e.id] and float(row[e.id]) < e.points]
            print(f"{name:<12}{row['status']:<19}{row['total']:>6}  {', '.join(lost)}")
            if (set(lost) if row["total"] else row["status"]) != expected[name]:
                raise SetupError(f"The sample {name!r} was graded wrongly: {row['notes']}")

    print(f"\nThe solution and its detections: {out / 'run' / 'ps7.html'}")
    print(f"The class and its feedback:      {out / 'results' / 'index.html'}")
    print(f"What students get:               {out / 'release' / 'student' / 'ps7.ipynb'}")
    if settings().generated:
        print(GENERATED_NOTICE)
