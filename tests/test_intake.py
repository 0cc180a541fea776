"""Files as students and LMSs really hand them over."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograder.submissions import intake, listing, notebook_file
from autograder.submissions.notebook_file import Unreadable, read_notebook
from detlab.files import SetupError

PDF = b"%PDF-1.7\n\xff\xfe"


def notebook(source="x = 1", **cell):
    cells = [{"cell_type": "code", "source": source, "metadata": {}, **cell}]
    return json.dumps({"cells": cells, "nbformat": 4, "nbformat_minor": 0}).encode()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def as_folder(tmp_path, files):
    for name, data in files.items():
        path = tmp_path / "class" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (1e9, 1e9))
    return tmp_path / "class"


def as_zip(tmp_path, files):
    (tmp_path / "class.zip").write_bytes(zipped(files))
    return tmp_path / "class.zip"


@pytest.fixture(params=[as_folder, as_zip])
def collect(request, tmp_path):
    return lambda files: intake.collect(request.param(tmp_path, files), "ps7")


def outcomes(submissions):
    """Each student's first cell, or the status of their file."""
    found = {}
    for submission in submissions:
        try:
            found[submission.student] = submission.read().cells[0].source
        except Unreadable as error:
            found[submission.student] = error.status
    assert len(found) == len(submissions)
    return found


def test_only_what_grading_needs_is_kept():
    metadata = {"id": "colab", "nbgrader": {"grade_id": "iou", "points": 99}, "tags": 3}
    data = notebook(["a\r\n", "b"], metadata=metadata, outputs=[{"junk": 1}], attachments={})
    assert read_notebook(data).cells == [
        {
            "cell_type": "code",
            "id": "colab",
            "source": "a\nb",
            "metadata": {"nbgrader": {"grade_id": "iou"}},
            "outputs": [],
            "execution_count": None,
        }
    ]


def test_outputs_are_bounded_and_hold_no_script():
    shown = {"text/html": "<script>", "image/svg+xml": "<svg>", "image/png": "QUJD\n"}
    outputs = [
        {"output_type": "stream", "text": ["first\n", "." * 100_000, "last"]},
        *[{"output_type": "display_data", "data": shown}] * 100,
        {"output_type": "error", "ename": "Oops", "evalue": "why", "traceback": ["long"]},
    ]
    (cell,) = read_notebook(notebook(outputs=outputs, execution_count=3)).cells
    text, picture, *_, error = cell.outputs
    assert cell.execution_count == 3 and len(cell.outputs) == 20 and len(text.text) < 4_100
    assert text.text.startswith("first") and text.text.endswith("last")
    assert picture.data == {"text/plain": "", "image/png": "QUJD"}
    assert (error.ename, error.evalue) == ("Oops", "why")


def test_a_limit_is_given_with_the_size_and_with_advice_that_helps():
    with pytest.raises(Unreadable, match="has 5,001 cells, and the limit is 5,000. Delete"):
        read_notebook(REFUSED["cells"][0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_3_in_any_unicode_encoding(encoding):
    cells = [{"cell_type": "heading", "source": "é"}, {"cell_type": "code", "input": ["x"]}]
    text = json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]}, ensure_ascii=False)
    read = read_notebook(text.encode(encoding)).cells
    assert [(cell.cell_type, cell.source) for cell in read] == [("markdown", "é"), ("code", "x")]


def test_the_first_of_two_cells_keeps_their_id():
    cells = [{"id": name} for name in ("a", "a", "a-copy-1")]
    read = read_notebook(json.dumps({"cells": cells}).encode())
    assert [cell.id for cell in read.cells] == ["a", "a-copy-2", "a-copy-1"]


REFUSED = {
    "no bytes": (b"", "empty"),
    "no cells": (b'{"cells": []}', "empty"),
    "cut short": (notebook("<html> import x")[:-9], "corrupt"),
    "zeros": (bytes(99), "corrupt"),
    "deep": (b"[" * 100_000, "corrupt"),
    "damaged source": (notebook([1]), "corrupt"),
    "pdf": (PDF, "pdf"),
    "script": (b'"""ps7.ipynb"""\nimport torch\n', "python_export"),
    "page": (b"<!DOCTYPE html>\nimport torch", "html_export"),
    "other json": (b'{"map": 0.3}', "not_a_notebook"),
    "zip": (zipped({"a": b""}), "not_a_notebook"),
    "cells": (json.dumps({"cells": [{}] * 5001}).encode(), "too_large"),
    "code": (notebook("x" * 5_000_001), "too_large"),
    "brackets": (b"[" * 5_000_001, "too_large"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause(case):
    data, status = REFUSED[case]
    with pytest.raises(Unreadable) as refusal:
        read_notebook(data)
    assert pickle.loads(pickle.dumps(refusal.value)).status == status


KEYS = ["cells", "worksheets", "cell_type", "source", "id", "metadata", "nbgrader", "grade_id"]
JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["code", "raw", "a", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
CELLS = st.lists(st.dictionaries(st.sampled_from(KEYS), JSON, max_size=4), max_size=3)
DOCUMENTS = JSON | st.fixed_dictionaries({"cells": CELLS})


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.binary() | DOCUMENTS.map(lambda document: json.dumps(document).encode()))
def test_any_file_gives_a_valid_notebook_or_a_status(data):
    try:
        read = read_notebook(data)
    except Unreadable as error:
        assert error.status in {status for _, status in REFUSED.values()}
    else:
        assert nbformat.validator.isvalid(read)
        assert len({cell.id for cell in read.cells}) == len(read.cells)
        assert nbformat.reads(nbformat.writes(read).encode().decode(), 4) == read


@pytest.mark.parametrize("wrapper", ["", "week 9/", "downloads/week 9/"])
def test_a_plain_class(collect, wrapper):
    files = {
        "a.IPYNB": notebook("a"),
        "a.pdf": PDF,
        "b.ipynb.txt": notebook("b"),
        "c.json": notebook("c"),
        "d.one/deep/Copy of ps7.ipynb": notebook("d"),
        "d.one/.ipynb_checkpoints/ps7-checkpoint.ipynb": notebook("old"),
        "d.one/ps7_helpers.py": b"import torch",
        "e.zip": zipped({"ps7/ps7.ipynb": notebook("e"), "__MACOSX/ps7/._ps7.ipynb": b"?"}),
        "f.pdf": PDF,
        "g.py": b"x = 1",
        "h.docx": zipped({"word/document.xml": b""}),
        "i.zip": b"PK cut short",
        "j.pdf": notebook("j"),
        "ps7_helpers.py": b"import torch",
        "gradebook.csv": b"Student,ID",
        ".DS_Store": b"?",
    }
    found = collect({wrapper + name: data for name, data in files.items()})
    assert outcomes(pickle.loads(pickle.dumps(found))) == {
        **{name: name for name in "abcej"},
        "d.one": "d",
        "f": "pdf",
        "g": "python_export",
        "h": "not_a_notebook",
        "i": "corrupt",
    }
    assert {(s.attempts, s.notes, s.lms) for s in found} == {(1, (), None)}


@pytest.mark.parametrize(
    ("names", "students"),
    [
        (["a/ps7.ipynb"], ["a"]),
        (["a/ps7/ps7.ipynb"], ["a"]),
        (["a/ps7.ipynb", "a/Copy of ps7.ipynb", "a/scratch.ipynb"], ["a"]),
        (["submissions/a.ipynb"], ["a"]),
        (["all/ps7_a.ipynb", "all/ps7_b.ipynb"], ["ps7_a", "ps7_b"]),
        (["all/1.ipynb", "all/2.ipynb"], ["1", "2"]),
        (["all/a/ps7.ipynb", "all/b/ps7.ipynb"], ["a", "b"]),
        (["X/a.ipynb", "X/b.ipynb", "Y/c.ipynb", "Y/d.ipynb"], ["a", "b", "c", "d"]),
        (["X/a.ipynb", "X/b.ipynb", "Y/a.ipynb", "Y/d.ipynb"], ["X/a", "Y/a", "b", "d"]),
        ([f"sec{n // 2}/s{n}00/ps7.ipynb" for n in range(4)], ["s000", "s100", "s200", "s300"]),
        ([f"{s}/{n}.ipynb" for s in "ab" for n in ("detector", "scratch")], ["a", "b"]),
        (["X/a_1_2_ps7.ipynb", "Y/b_3_4_ps7.ipynb"], ["a_1", "b_3"]),
        (["a/ps7.ipynb", "a/scratch.ipynb", "b/ps7_b.ipynb", "b/notes.ipynb"], ["a", "b"]),
    ],
)
def test_whose_files_they_are(collect, names, students):
    assert [s.student for s in collect(dict.fromkeys(names, notebook()))] == students


@pytest.mark.parametrize(
    "names",
    [
        ["hw_2025_10_a", "hw_2025_10_b"],
        ["ps_7_1001_ada", "ps_7_1002_bo"],
        ["lab_3_1001_ada", "lab_3_1002_bo"],
        ["ada_2027_01_04", "bo_2027_02_01"],
        ["ada_2027_11_14_ps7", "bo_2026_12_11_ps7"],
        ["ps7_1001_2_ada", "ps7_1002_3_bo"],
        ["section_1_1001_ada", "section_1_1002_bo", "section_2_1003_cy"],
        ["lab_3_1001_ada"],
    ],
)
def test_names_that_only_look_like_those_of_canvas(collect, names):
    found = collect({f"{name}.ipynb": notebook() for name in names})
    assert [(s.student, s.lms) for s in found] == [(name, None) for name in names]


def test_canvas(collect):
    found = collect(
        {
            "samename_11_500_ps7.ipynb": notebook("first"),
            "samename_LATE_11_1000_ps7-1.ipynb": notebook("second"),
            "samename_12_501_ps7_1_2_x.ipynb": notebook("namesake"),
            "samename_12_502_report.pdf": PDF,
            "LATE_anon_Ab3xZ_503_work.zip": zipped({"ps7.ipynb": notebook("anonymous")}),
            "linker_13_link.html": b"<html>",
            "retry_14_504_ps7.ipynb": notebook("older"),
            "retry_14_505_ps7.ipynb": notebook("newer")[:-5],
        }
    )
    assert outcomes(found) == {
        "anon_Ab3xZ": "anonymous",
        "linker_13": "not_a_notebook",
        "retry_14": "corrupt",
        "samename_11": "second",
        "samename_12": "namesake",
    }
    assert [(s.lms.id, s.lms.late, s.attempts) for s in found] == [
        ("anon_Ab3xZ", True, 1),
        ("13", False, 1),
        ("14", False, 2),
        ("11", True, 2),
        ("12", False, 1),
    ]
    assert "Chose ps7-1.ipynb over ps7.ipynb" in found[3].notes[0]


@pytest.mark.parametrize("joint", ["/", "_/", "_"])
def test_moodle(collect, joint):
    found = collect(
        {
            f"Same Näme_1_assignsubmission_file{joint}ps7.ipynb": notebook("one"),
            f"Same Näme_1_assignsubmission_onlinetext{joint}onlinetext.html": b"<html>",
            f"Same Näme_2_assignsubmission_file{joint}ps7.ipynb": notebook("two"),
            f". Single_3_assignsubmission_file{joint}ps7.pdf": PDF,
        }
    )
    assert outcomes(found) == {". Single_3": "pdf", "Same Näme_1": "one", "Same Näme_2": "two"}
    assert [(s.lms.id, s.file) for s in found[1:]] == [("1", "ps7.ipynb"), ("2", "ps7.ipynb")]


def test_the_order_of_attempts(tmp_path):
    names = ["scratch.ipynb", "ps7 (10).ipynb", "ps7 (2).ipynb", "Copy of ps7.ipynb", "ps7.ipynb"]
    source = as_folder(tmp_path, {f"a/{name}": notebook() for name in names})
    for name in ("scratch.ipynb", "Copy of ps7.ipynb"):
        os.utime(source / "a" / name, (2e9, 2e9))
    for name in [*names[1:], names[0]]:
        assert intake.collect(source, "ps7")[0].file == name
        (source / "a" / name).unlink()
    assert outcomes(intake.collect(source, "ps7")) == {"a": "empty"}


def test_names_in_any_script(collect):
    names = ["oneana_101", "शर्माप्रिया_102", "ใจดีสมศักดิ์_103"]
    files = {f"{name}_900{n}_ps7.ipynb": notebook() for n, name in enumerate(names)}
    found = collect(files | {f"{names[2]}_9004_ps7-1.ipynb": notebook()})
    assert [(s.student, s.lms.id) for s in found] == [(name, name[-3:]) for name in names]


def test_a_download_among_other_files(collect):
    download = zipped({"a_1_2_ps7.ipynb": notebook("a"), "b_3_4_ps7.ipynb": notebook("b")})
    found = collect({"download.zip": download, "c.ipynb": notebook("c")})
    assert outcomes(found) == {"a_1": "a", "b_3": "b", "c": "c"}


def test_an_old_results_folder_is_no_student(collect):
    old = [
        "old/course/nbgrader_config.py",
        "old/course/submitted/b/ps7/ps7.ipynb",
        "old/index.html",
    ]
    assert outcomes(collect(dict.fromkeys(["a.ipynb", *old], notebook("a")))) == {"a": "a"}


def test_a_folder_that_could_be_a_student_or_a_section(collect):
    found = collect(dict.fromkeys(["a/ps7.ipynb", "x/b.ipynb", "x/c.ipynb"], notebook()))
    assert [(s.student, s.unclear) for s in found] == [("a", False), ("x", True)]


def test_one_students_files(tmp_path):
    source = as_folder(tmp_path, {"a_1_2_ps7.ipynb": notebook("a"), "b.ipynb": notebook("b")})
    submission = intake.one_students_files(source, "ps7")
    assert submission.read().cells[0].source == "a" and "over b.ipynb" in submission.notes[0]
    (tmp_path / "empty").mkdir()
    with pytest.raises(Unreadable, match="No file was handed in"):
        intake.one_students_files(tmp_path / "empty", "ps7")


def test_results_and_links_are_not_read(tmp_path):
    source = as_folder(tmp_path, {"a.ipynb": notebook("a"), "out/submitted/a.ipynb": notebook()})
    (tmp_path / "solution.ipynb").write_bytes(notebook("solution"))
    (source / "b.ipynb").symlink_to(tmp_path / "solution.ipynb")
    (source / "c").symlink_to(tmp_path)
    found = intake.collect(source, "ps7", exclude=source / "out")
    assert outcomes(found) == {"a": "a", "b": "not_a_notebook", "c": "not_a_notebook"}
    assert outcomes(intake.collect(source / "a.ipynb", "ps7")) == {"a": "a"}


def test_nothing_is_unpacked_or_changed(tmp_path):
    source = as_zip(tmp_path, {"../a.ipynb": notebook("a"), "b\\ps7.ipynb": notebook("b")})
    before = source.read_bytes()
    assert outcomes(intake.collect(source, "ps7")) == {"a": "a", "b": "b"}
    assert list(tmp_path.iterdir()) == [source] and source.read_bytes() == before


def test_a_big_output_is_no_obstacle(collect):
    big = notebook("a", outputs=[{"text": "." * 30_000_000}])
    assert outcomes(collect({"a.ipynb": big})) == {"a": "a"}


def test_files_past_the_limits_are_not_read(collect, monkeypatch):
    monkeypatch.setattr(notebook_file, "MAX_BYTES", 100_000)
    monkeypatch.setattr(listing, "MAX_FILES_IN_OWN_ZIP", 2)
    big = notebook("x" * 5_000_000)
    found = collect(
        {
            "a.ipynb": big,
            "b.zip": zipped({"ps7.ipynb": big}),
            "c.zip": zipped(dict.fromkeys("xyz", b"")),
            "d.zip": zipped({"ps7.ipynb": big}, zipfile.ZIP_BZIP2),
        }
    )
    tracemalloc.start()
    statuses = outcomes(found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statuses == dict.fromkeys("abcd", "too_large") and peak < 1_000_000


def test_a_bad_source_is_explained(tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(zipped({"a.ipynb": notebook()})[:-30])
    (tmp_path / "empty").mkdir()
    source = as_folder(tmp_path, {"a.ipynb": notebook(), "c.ipynb": notebook()})
    for name, cause in [
        ("missing", "not a file or a folder"),
        ("cut.zip", "Download it again"),
        ("empty", "no submissions"),
    ]:
        with pytest.raises(SetupError, match=cause):
            intake.collect(tmp_path / name, "ps7")
    with pytest.raises(SetupError, match="another folder"):
        intake.collect(source, "ps7", exclude=source)
    monkeypatch.setattr(listing, "MAX_FILES", 1)
    with pytest.raises(SetupError, match="over 1 files"):
        intake.collect(source, "ps7")
