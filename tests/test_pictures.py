"""Pictures stay readable, and the sliders never show an old one."""

import itertools
import sys

import ipywidgets
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from PIL import Image

from detlab import plots
from detlab.boxes import Detections
from detlab.ps7 import pictures
from detlab.voc import load_split


def test_captions_stay_in_their_panel_and_cover_no_other():
    figure, axes = plots.panels(3)
    plots.draw_image(axes[0], Image.new("RGB", (500, 375)))
    boxes = torch.tensor([[400.0, 0, 500, 100]] * 3 + [[410, 5, 500, 375]] * 9)
    plots.draw_boxes(axes[0], boxes, plots.FOUND, ["diningtable 0.55"] * len(boxes))
    plots.separate_captions(figure)
    shown = [text.get_window_extent() for text in axes[0].texts if text.get_visible()]
    frame = axes[0].get_window_extent().padded(1)
    assert len(shown) >= 3 and figure.get_figwidth() <= 8
    assert not any(a.overlaps(b) for a, b in itertools.combinations(shown, 2))
    assert all(frame.contains(*box.p0) and frame.contains(*box.p1) for box in shown)


def test_the_nms_picture_starts_on_a_swarm_that_ends_as_one_box_an_object():
    val = load_split("val")
    truth = val.objects.scaled(1 / val.sizes)
    perfect = Detections(truth.image, truth.boxes, truth.labels, torch.ones(len(truth)))
    good, bad = (truth.image.bincount() == 2).nonzero()[:2, 0].tolist()
    after = Detections.concatenate([perfect, perfect.of(bad)])
    before = Detections.concatenate([after, *[perfect.of(good)] * 3, *[perfect.of(bad)] * 9])
    assert pictures.best_thinned(before, after, val, 1) == [good]


@pytest.fixture
def screen(monkeypatch, tmp_path):
    """What each display of a cell shows at the moment."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shown, shell = [], InteractiveShell.instance()

    class Display:
        def __init__(self, data, **_):
            self.data = data
            shown.append(self)

        def update(self, data, **_):
            self.data = data

    monkeypatch.setattr(pictures, "display", Display)
    yield shown, shell
    InteractiveShell.clear_instance()


def test_sliders_show_an_error_in_place_of_the_picture_and_go_with_the_next_cell(
    screen, monkeypatch
):
    (shown, shell), made, box = screen, [], ipywidgets.VBox
    monkeypatch.setattr(ipywidgets, "VBox", lambda sliders: made.extend(sliders) or box(sliders))

    def draw(image, min_score, iou_threshold):
        shell.display_pub.publish({"image/jpeg": str(1 // (1 - image))})

    pictures.with_sliders(draw, 2)
    controls, picture = shown
    made[0].value = 1
    assert list(picture.data) == ["text/plain"] and "ZeroDivision" in picture.data["text/plain"]
    made[0].value = 0
    shell.run_cell("pass")
    assert picture.data == {"image/jpeg": "1"}
    assert controls.data == {"text/plain": "To get the sliders, run this cell by itself."}
