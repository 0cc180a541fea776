"""Releases for an instructor's own data, and what the student's notebook does with a photo."""

import re
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell
from PIL import Image

from autograder.authoring.assignment import load
from autograder.authoring.release import release
from autograder.authoring.run import execute
from detlab.files import SetupError
from detlab.voc.annotations import GENERATED_MARK


@pytest.fixture
def own_data(generated_data, tmp_path, monkeypatch):
    folder = shutil.copytree(generated_data, tmp_path / "own")
    next(folder.rglob(GENERATED_MARK)).unlink()
    (folder / "dataset.toml").write_text('name = "Our shapes"\n[pass_marks]\nps7 = 0.25\n')
    monkeypatch.setenv("PS7_DATA", str(folder))
    return folder


def test_a_student_with_one_file_and_the_instructors_data(own_data, tmp_path, monkeypatch):
    release(load("ps7"), tmp_path / "release")
    notebook = nbformat.read(tmp_path / "release/solution/ps7.ipynb", 4)
    text = "\n".join(cell.source for cell in notebook.cells)
    assert "Our shapes" in text and "**25% mAP**" in text and "Everingham" not in text

    colab = tmp_path / "colab"
    shutil.make_archive(colab / "dataset", "zip", own_data)
    monkeypatch.setenv("PS7_DATA", str(colab / "data"))
    photo, turned = Image.open(next(own_data.rglob("*.jpg"))), Image.Exif()
    turned[0x112] = 6
    photo.save(colab / "phone.jpg", exif=turned)
    photo.convert("RGBA").save(colab / "alpha.png")
    photo.convert("L").save(colab / "grey.png")
    photos = new_code_cell("for name in 'phone.jpg', 'alpha.png', 'grey.png': show_photo(name)")
    origin = new_code_cell("import detlab; print(detlab.__file__)")
    notebook.cells += [photos, origin]
    execute(notebook, colab)
    assert "reaches the pass mark of 25%" in "".join(o.text for o in notebook.cells[-3].outputs)
    assert ["image/jpeg" in output.data for output in photos.outputs] == [True] * 3
    assert "ps7_files" in origin.outputs[0].text


def test_the_untouched_notebook_gives_advice_all_the_way_to_the_summary(tmp_path):
    release(load("ps7"), tmp_path)
    notebook = nbformat.read(tmp_path / "student/ps7.ipynb", 4)
    notebook.cells.insert(-1, new_code_cell("open_image('not_uploaded.jpg')"))
    execute(notebook, tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    *stops, photo = [out.text for out in outputs if out.get("name") == "stderr" and "✗" in out.text]
    assert len(stops) >= 10 and all(re.fullmatch(r"✗ .*exercise \d.*\n", x) for x in stops)
    assert "not_uploaded.jpg does not exist" in photo
    assert (
        notebook.cells[-1].outputs[0].text.startswith("✗ exercise 1 (PredictionNetwork) is unfin")
    )


def test_a_pass_mark_for_no_assignment_is_refused(own_data):
    (own_data / "dataset.toml").write_text("[pass_marks]\nps_7 = 0.25\n")
    with pytest.raises(SetupError, match="'ps_7', which is not one of"):
        load("ps7").pass_mark()
