"""The `classical` lab: its solution against libraries, and its support code."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from skimage import data, feature, util
from sklearn.svm import LinearSVC

from autograder.authoring.assignment import load
from autograder.sandbox.code import Code, Sources
from detlab.boxes import Objects
from detlab.classical.learning import Examples, minimise, random_windows, threshold_for
from detlab.classical.photos import Album, Photo, one_class, target_class, with_and_without
from detlab.classical.templates import Descriptor, Templates, edge_filters, steps_for
from detlab.classical.windows import Windows
from detlab.files import SetupError
from detlab.voc import load_split

SHAPES = [(7, 6), (10, 4)]


@pytest.fixture(scope="module")
def code():
    lab = load("classical")
    return Code(Sources(lab.solution_programs, lab.given_programs))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def photo():
    return Photo(Image.fromarray(data.camera()).resize((250, 190)))


def random_templates(descriptor):
    weights = [torch.randn(descriptor.directions, r + 2, c + 2) for c, r in descriptor.shapes]
    return Templates(descriptor, weights, [0.5] * len(weights))


def album_of(photo, *boxes):
    zeros = torch.zeros(len(boxes), dtype=torch.int64)
    return Album([photo], Objects(zeros, torch.tensor(boxes).float(), zeros, zeros.bool()))


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def test_sliding_windows_match_scikit_image(code):
    xy = np.stack(np.meshgrid(np.arange(53), np.arange(38)), axis=-1)
    views = util.view_as_windows(xy, (3 * 4, 5 * 4, 2), step=4)[:, :, 0]
    corners = np.concatenate([views[:, :, 0, 0], views[:, :, -1, -1] + 1], axis=-1)
    assert code.sliding_windows(53, 38, 4.0, (5, 3)).tolist() == corners.tolist()


def test_hog_finds_the_orientations_that_scikit_image_finds(code):
    image = data.brick()[:256, :256] / 255 * data.camera()[:256, 128:384] / 255
    theirs = feature.hog(image, 9, (8, 8), (1, 1), "L2", feature_vector=False)[:, :, 0, 0]
    # Its nine bins have no sign and are centred on 10°, 30°, ..., which are our odd directions.
    filters = edge_filters(36)[1::2]
    ours = code.hog(torch.from_numpy(image).float()[None, None], filters, 8)[0].square()
    ours = F.normalize(ours[:9] + ours[9:], dim=0).permute(1, 2, 0)
    assert correlation(ours, theirs) > 0.9


def test_the_svm_matches_scikit_learn(code):
    labels = torch.arange(200) % 2 * 2.0 - 1
    features = torch.randn(200, 6) + 0.5 * labels[:, None] + 1
    weights, bias = minimise(code.svm_loss, features, labels, 0.1)
    # liblinear penalises the bias too, unless its constant feature is very large.
    theirs = LinearSVC(C=0.1, intercept_scaling=100, tol=1e-8, dual=False).fit(features, labels)
    assert [*weights.tolist(), bias] == pytest.approx(
        [*theirs.coef_[0], *theirs.intercept_], abs=2e-3
    )


@pytest.mark.parametrize("size", [(20, 30), (8, 9), (6, 12)])
def test_score_maps_match_conv2d(code, size):
    templates = random_templates(Descriptor(code.hog, SHAPES, 8, 4))
    features = torch.randn(4, *size)
    for weights, (_, scores) in zip(templates.weights, templates.score_maps(features), strict=True):
        padded = F.conv2d(F.pad(features, (0, 12, 0, 12))[None], weights[None])[0, 0]
        torch.testing.assert_close(scores, padded[:-12, :-12] + 0.5, atol=1e-4, rtol=1e-4)


def test_a_window_scores_the_same_cut_out_as_in_the_pyramid(code, photo):
    templates = random_templates(Descriptor(code.hog, SHAPES, 8, 18))
    found = code.scan(templates, photo, -torch.inf)
    cut_out = templates.score(photo, found.boxes[::20])
    assert correlation(cut_out, found.scores[::20]) > 0.98


def test_the_shortcut_is_close_to_the_exact_pyramid(code, photo):
    exact = Descriptor(code.hog, SHAPES, 4, 12)
    for a, b in zip(
        exact.pyramid(photo), replace(exact, shortcut=True).pyramid(photo), strict=True
    ):
        assert a.step == b.step and a.features.shape == b.features.shape
        assert correlation(a.features, b.features) > 0.7


@pytest.mark.parametrize("scale", [1, 6])
def test_a_view_shows_its_box_whatever_the_size_of_the_photo(scale):
    image = Image.new("RGB", (400 * scale, 300 * scale))
    x1, y1, x2, y2 = box = [scale * x for x in (96, 64, 288, 192)]
    ImageDraw.Draw(image).rectangle((x1, y1, (x1 + x2) // 2 - 1, y2 - 1), fill="white")
    view = Photo(image).view(box, 24, 16)
    assert view[1:-1, 1:11].min() > 240 and view[:, 13:].max() < 15
    assert next(steps_for(Photo(image), SHAPES)) == pytest.approx(max(8, 8 * image.width / 500))


def test_a_photo_smaller_than_every_window_has_no_detections(code):
    tiny = Photo(Image.new("L", (30, 9)))
    stages = [random_templates(Descriptor(code.hog, SHAPES, 4, 4))] * 3
    assert code.survivors(stages, [-1] * 3, tiny).suppressed().boxes.shape == (0, 4)
    assert random_windows(tiny, SHAPES, 8).shape == (0, 4)


def test_a_shape_with_no_example_finds_nothing(code, photo):
    examples = Examples(album_of(photo, [0, 0, 70, 60]), Descriptor(code.hog, SHAPES, 4, 8))
    examples.add(0, torch.tensor([[150.0, 100, 220, 160]]), label=-1)
    found = code.scan(examples.fit(code.svm_loss, 1.0), photo)
    assert examples.descriptor.shape_of(found.boxes).unique().tolist() == [0]
    assert found.best(1).boxes.tolist()[0] == pytest.approx([0, 0, 70, 60], abs=4)


def test_a_threshold_counts_only_background(photo):
    boxes = torch.tensor([[0.0, 0, 70, 60]] + [[100, 100, 170, 160]] * 4)
    found = Windows(boxes, torch.tensor([9, 3, 2, 1, -5.0]))
    album = album_of(photo, [0, 0, 70, 60])
    assert [threshold_for(album, lambda _: found, n) for n in (0, 2, 3, 9)] == [3, 1, -1, -1]


def test_the_class_is_car_or_else_the_commonest():
    train = load_split("train")
    counts = train.objects.labels[~train.objects.difficult].bincount()
    assert target_class(train) == train.classes[counts.argmax()]
    names = ["car" if i == counts.argmin() else name for i, name in enumerate(train.classes)]
    assert target_class(replace(train, classes=tuple(names))) == "car"
    few = with_and_without(one_class(train, "circle"), most=5)
    assert len(few) == 10 and few.objects.image.unique().tolist() == [0, 1, 2, 3, 4]


def test_data_with_nothing_to_learn_is_refused(photo):
    with pytest.raises(SetupError, match="no circle"):
        one_class(load_split("val").subset([11]), "circle")
    with pytest.raises(SetupError, match="crop the photos"):
        album_of(photo, [0, 0, 20, 20]).shapes()
