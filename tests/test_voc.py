import io
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image

from autograder.authoring.bundle import ROOT, bundle
from detlab import voc
from detlab.files import SetupError
from detlab.voc import dataset, download, images
from detlab.voc.annotations import list_examples
from detlab.voc.generated import generate

REAL = Path(__file__).resolve().parents[2] / "shared" / "voc"
TRAIN, VAL = "acfghij", "bde"  # by the hashes of these names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PS7_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("PS7_ARCHIVE", raising=False)
    monkeypatch.setattr(download, "MIRRORS", {})
    return tmp_path / "data"


def thing(name="cat", box=(11, 6, 30, 20), extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def xml(*things, size=(40, 30)):
    size = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation>{size}{''.join(things)}</annotation>"


def picture(orientation=1, size=(40, 30), kind="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image, file = Image.new("RGB", size), io.BytesIO()
    image.paste("white", (0, 0, 8, 8))
    image.save(file, kind, exif=exif)
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def devkit(root, changes=()):
    """Image a is for training and b for validation. A change to None removes a file."""
    files = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}
    for name, label in ("a", "cat"), ("b", "bee"):
        files |= {f"Annotations/{name}.xml": xml(thing(label)), f"JPEGImages/{name}.jpg": picture()}
    files.update(changes)
    write(root, {name: content for name, content in files.items() if content is not None})


def loose(folder, names):
    for name in names:
        write(folder, {f"{name}.xml": xml(thing()), f"{name}.jpg": picture()})


def stems(split):
    return [path.stem for path in voc.load_split(split).paths]


@pytest.mark.skipif(not REAL.exists(), reason="needs VOC 2007 in ../shared/voc")
@pytest.mark.parametrize(
    ("name", "images", "objects"), [("train", 2501, 6301), ("val", 2510, 6307)]
)
def test_real_voc_has_its_published_counts(monkeypatch, name, images, objects):
    monkeypatch.setenv("PS7_DATA", str(REAL))
    split = voc.load_split(name)
    assert (len(split), (~split.objects.difficult).sum()) == (images, objects)
    assert dataset.settings() == dataset.Settings()
    assert list(split.image(0).size) == split.sizes[0].tolist()


@pytest.mark.parametrize("place", ["", "VOCdevkit/Bees", "VOCdevkit/VOC2007", "export"])
def test_own_data_has_the_same_classes_in_every_split(folder, place):
    devkit(folder / place)
    train, val, both = map(voc.load_split, ["train", "val", "trainval"])
    assert train.classes == val.classes == dataset.settings().classes == ("bee", "cat")
    assert both.objects.labels.tolist() == [1, 0]
    assert train.paths == [folder / place / "JPEGImages/a.jpg"]
    assert dataset.settings().own and not train.generated


@pytest.mark.parametrize(
    ("text", "box", "difficult"),
    [
        (xml(thing()), [10, 5, 30, 20], False),
        (xml(thing(box=(7, 7, 7, 7))), [6, 6, 7, 7], False),
        (xml(thing(box=(10.5, " 6.25\n", "3e1", 20.75))), [9.5, 5.25, 30, 20.75], False),
        (xml(thing(box=(0, 0, 41, 31))), [0, 0, 40, 30], False),
        (xml(thing(extra="<difficult>1</difficult>")), [10, 5, 30, 20], True),
        (xml(thing(extra="<difficult>False</difficult>")), [10, 5, 30, 20], False),
        (
            xml(thing(extra=thing("paw", (2, 2, 4, 4)).replace("object", "part"))),
            [10, 5, 30, 20],
            False,
        ),
        (xml(thing(), size=(0, 0)), [10, 5, 30, 20], False),
        (xml(thing(), size=None), [10, 5, 30, 20], False),
        (xml(thing()).encode("utf-16"), [10, 5, 30, 20], False),
    ],
)
def test_annotations_as_tools_write_them(folder, text, box, difficult):
    devkit(folder, {"Annotations/a.xml": text})
    split = voc.load_split("train")
    assert split.objects.boxes.tolist() == [box]
    assert split.objects.difficult.tolist() == [difficult]
    assert split.sizes.tolist() == [[40, 30]]
    assert split.classes == ("bee", "cat")


GB2312 = '<?xml version="1.0" encoding="gb2312"?>' + xml(thing("蜜蜂"))
ROTATED = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("Annotations/a.xml", "<annotation><size>", "cannot be read as XML"),
        ("Annotations/a.xml", GB2312.encode("gb2312"), "names an encoding.*as UTF-8"),
        ("Annotations/a.xml", xml(thing("蜜蜂")).encode("gb2312"), "save it as UTF-8"),
        ("Annotations/a.xml", "<annotations/>", "starts with <annotations>"),
        ("Annotations/a.xml", xml(f"<objects>{thing()}</objects>"), "outside any <object>"),
        ("Annotations/a.xml", xml(thing(box=("10,5", 6, 30, 20))), "<xmin> is '10,5'"),
        ("Annotations/a.xml", xml(thing(box=(1, "nan", 30, 20))), "<ymin> is 'nan'"),
        ("Annotations/a.xml", xml(thing(box=(30, 6, 11, 20))), "xmax below xmin"),
        ("Annotations/a.xml", xml(thing(box=(0.1, 0.1, 0.5, 0.5))), "fractions"),
        ("Annotations/a.xml", xml(thing(box=(35, 6, 90, 20))), "outside its 40×30 image"),
        ("Annotations/a.xml", xml(thing(extra="<difficult>2</difficult>")), "0 or 1"),
        ("Annotations/a.xml", xml(thing(extra=ROTATED)), "rotated"),
        ("Annotations/a.xml", xml(thing("")), "no <name>"),
        ("Annotations/a.xml", xml(thing("Bee")), "Spell them alike"),
        ("Annotations/a.xml", xml(thing(), size=(80, 60)), "80×60"),
        ("Annotations/a.xml", None, "not yet labelled"),
        ("JPEGImages/a.jpg", None, "missing"),
        ("JPEGImages/a.jpg", "text", "damaged"),
        ("JPEGImages/a.png", "", "share a name"),
        ("ImageSets/Main/train.txt", "a\na\n", "twice"),
        ("ImageSets/Main/train.txt", "a\nc\n", "names 'c'"),
        ("ImageSets/Main/train.txt", "a\nb\n", "in both"),
        ("ImageSets/Main/train.txt", "\n", "no train images"),
        ("ImageSets/Main/train.txt", "a".encode("utf-16"), "UTF-8"),
        ("ImageSets/Main/train.txt", None, "beside it"),
        ("dataset.toml", "clases = []", "unknown key 'clases'"),
        ("dataset.toml", "name = Bees", "TOML"),
        ("dataset.toml", "name = 3", "text"),
        ("dataset.toml", 'classes = ["cat", "cat"]', "different names"),
        ("dataset.toml", 'classes = ["bee"]', "a.xml has the class 'cat'"),
        ("dataset.toml", 'url = "bees.zip"', "https://"),
        ("dataset.toml", "pass_marks = 0.3", "table"),
        ("dataset.toml", "pass_marks.ps7 = 30", "from 0 to 1"),
        ("dataset.toml", "pass_marks.ps7 = true", "from 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_doubtful_file_is_named_with_the_cause(folder, name, content, cause):
    devkit(folder, {name: content})
    with pytest.raises(SetupError, match=cause) as error:
        voc.load_split("train")
    assert Path(name).name in str(error.value) and "ps7 data" not in str(error.value)


def test_an_image_without_objects(folder):
    devkit(folder, {"Annotations/a.xml": "<annotation/>"})
    split = voc.load_split("train")
    assert split.objects.boxes.shape == (0, 4)
    assert split.sizes.tolist() == [[40, 30]]


def test_files_as_windows_and_macos_leave_them(folder):
    changes = {
        "ImageSets/Main/train.txt": "\ufeffa \r\n\r\nday 1/c.2\r\n",
        "Annotations/day 1/c.2.XML": xml(thing()),
        "JPEGImages/day 1/c.2.PNG": picture(kind="PNG"),
        "Annotations/._a.xml": b"\0\5\26\7",
        "JPEGImages/Thumbs.db": "",
    }
    devkit(folder, changes)
    assert stems("train") == ["a", "c.2"]


def test_names_that_look_alike_are_one_class(folder):
    spellings = xml(thing("gu\u00eape noire"), thing("gue\u0302pe\u00a0noire"))
    devkit(folder, {"Annotations/a.xml": spellings})
    assert voc.load_split("train").classes == ("bee", "gu\u00eape noire")


def test_cvat_subsets_and_label_order(folder):
    labelmap = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\nbee:4,5,6::\n"
    lists = {"val.txt": None, "Validation.txt": "b"}
    devkit(
        folder, {"labelmap.txt": labelmap} | {f"ImageSets/Main/{k}": v for k, v in lists.items()}
    )
    assert voc.load_split("val").classes == ("cat", "bee")
    assert stems("val") == ["b"]


def test_roboflow_folders(folder):
    loose(folder, ["train/a.rf.1", "train/b.rf.2", "valid/c.rf.3", "test/d.rf.4"])
    assert stems("trainval") == ["a.rf.1", "b.rf.2", "c.rf.3"]
    assert (stems("val"), stems("test")) == (["c.rf.3"], ["d.rf.4"])


def apart(folder, images, xmls, names="abcdefghij"):
    for name in names:
        write(folder, {f"{xmls}/{name}.xml": xml(thing()), f"{images}/{name}.jpg": picture()})


@pytest.mark.parametrize(
    ("images", "xmls"),
    [
        ("images", "annots"),
        ("photos", "Annotations"),
        (".", "xml"),
        ("export/img/camera 1", "export/labels/voc"),
    ],
)
def test_files_pair_by_name_wherever_they_lie(folder, images, xmls):
    apart(folder, images, xmls)
    assert (stems("train"), stems("val")) == (list(TRAIN), list(VAL))


@pytest.mark.parametrize(
    ("images", "xmls"),
    [
        ("{}/images", "{}/annotations"),
        ("{}/JPEGImages", "{}"),
        ("images/{}", "labels/{}"),
        ("{}_images", "{}_annots"),
    ],
)
def test_a_folder_for_each_split(folder, images, xmls):
    for split, names in ("train", "ab"), ("validation", "cde"), ("test", "f"):
        apart(folder, images.format(split), xmls.format(split), names)
    assert [stems(split) for split in ("trainval", "val", "test")] == [[*"abcde"], [*"cde"], ["f"]]


def test_two_splits_may_use_the_same_names(folder):
    for split in "train", "val":
        apart(folder, f"{split}/images", f"{split}/annotations", "a")
    (example,) = list_examples(folder, "val")
    assert example.image.parts[-3] == example.xml.parts[-3] == "val"


def test_subfolders_of_annotations_are_part_of_the_name(folder):
    for part in "train", "val":
        apart(folder, f"JPEGImages/{part}", f"Annotations/{part}", "abc")
    assert [path.parts[-2:] for path in voc.load_split("val").paths] == [("train", "b.jpg")]


def test_an_image_is_never_picked_by_chance(folder):
    apart(folder, "photos", "annots")
    write(folder, {f"masks/{TRAIN[0]}.png": picture(kind="PNG")})
    with pytest.raises(SetupError, match="masks.* and .*photos.* share a name"):
        voc.load_split("train")


def test_masks_and_old_copies_beside_listed_images_do_no_harm(folder):
    devkit(folder, {"SegmentationClass/a.png": picture(), "JPEGImages/old/a.jpg": picture()})
    assert voc.load_split("train").paths == [folder / "JPEGImages/a.jpg"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("ImageSets/Main/bee_{}.txt", "{}.jpg 1"),
        ("ImageSets/Main/train_{}.txt", "{} -1"),
        ("ImageSets/Main/{}.txt", "{}.JPG"),
        ("ImageSets/{}2017.txt", "C:\\my bees\\JPEGImages\\{}.jpg"),
        ("{}_list.txt", "./JPEGImages/{0}.jpg ./Annotations/{0}.xml"),
    ],
)
def test_lists_as_tools_write_them(folder, name, line):
    apart(folder, "JPEGImages", "Annotations")
    for split, names in ("train", "cab"), ("val", "ed"):
        write(folder, {name.format(split): "\n".join(map(line.format, names))})
    assert (stems("train"), stems("val")) == ([*"cab"], [*"ed"])


def test_the_lists_of_all_classes_are_joined(folder):
    apart(folder, "JPEGImages", "Annotations")
    lists = {"bee_train": "a 1\nb -1", "cat_train": "b 1\nc 1", "bee_val": "d 1"}
    write(folder, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert stems("train") == [*"abc"]
    (folder / "ImageSets/Main/bee_val.txt").unlink()
    with pytest.raises(SetupError, match="bee_train.txt has no val.txt beside it"):
        voc.load_split("val")
    write(folder, {"ImageSets/Main/bee_val.txt": "z 1"})
    with pytest.raises(SetupError, match="bee_val.txt names 'z'"):
        voc.load_split("val")


def test_other_text_files_are_no_lists(folder):
    apart(folder, "JPEGImages", "Annotations")
    write(folder, {"training notes.txt": "Go slowly", "ImageSets/Main/train_default.txt": "a 1"})
    assert stems("val") == list(VAL)


def test_without_lists_new_images_move_no_others(folder):
    loose(folder, range(50))
    train, val = set(stems("train")), set(stems("val"))
    assert len(train | val) == len(train) + len(val) == 50
    assert 5 <= len(val) <= 15
    loose(folder, range(50, 70))
    assert train < set(stems("train")) and val <= set(stems("val"))
    with pytest.raises(SetupError, match="no test images"):
        voc.load_split("test")


def test_two_data_sets_are_ambiguous(folder):
    devkit(folder / "VOCdevkit/VOC2007")
    devkit(folder / "VOCdevkit/VOC2012")
    assert "VOC2007" in voc.load_split("val").paths[0].parts
    devkit(folder / "VOCdevkit/Bees")
    with pytest.raises(SetupError, match="more than one data set.*Bees"):
        voc.load_split("val")


def test_settings(folder):
    assert (
        dataset.settings() == dataset.Settings() and not dataset.on_disk() and not folder.exists()
    )
    text = 'name = "Bees"\nclasses = ["cat", "bee"]\nurl = "https://example.org/b.zip"\n'
    devkit(folder, {"dataset.toml": "\ufeff" + text + "[pass_marks]\nps7 = 0.3\n"})
    expected = dataset.Settings(
        "Bees", ("cat", "bee"), "https://example.org/b.zip", {"ps7": 0.3}, True
    )
    assert dataset.settings() == expected and dataset.on_disk()
    assert voc.load_split("val").objects.labels.tolist() == [1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_boxes_drawn_on_the_upright_photo(folder, kind):
    upright = xml(thing(box=(23, 1, 30, 8)), size=(30, 40))
    devkit(folder, {"JPEGImages/a.jpg": picture(6, kind=kind), "Annotations/a.xml": upright})
    split = voc.load_split("train")
    assert split.sizes.tolist() == [[30, 40]]
    assert np.asarray(split.image(0).crop(split.objects.boxes[0].tolist())).mean() > 240


@pytest.mark.parametrize(("orientation", "size"), [(6, (40, 30)), (6, (0, 0)), (3, (40, 30))])
def test_boxes_that_may_ignore_the_rotation(folder, orientation, size):
    devkit(
        folder,
        {"JPEGImages/a.jpg": picture(orientation), "Annotations/a.xml": xml(thing(), size=size)},
    )
    with pytest.raises(SetupError, match="a.jpg has an EXIF rotation"):
        voc.load_split("train")


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("L", 100, {"format": "JPEG"}, (100, 100, 100)),
        ("CMYK", (0, 255, 255, 0), {"format": "JPEG"}, (255, 0, 0)),
        ("I;16", 100 * 257, {"format": "PNG"}, (100, 100, 100)),
        ("RGBA", (0, 0, 255, 51), {"format": "PNG"}, (204, 204, 255)),
        ("LA", (0, 0), {"format": "PNG"}, (255, 255, 255)),
        ("P", 0, {"format": "PNG", "transparency": 0}, (255, 255, 255)),
    ],
)
def test_every_mode_opens_as_rgb(mode, colour, options, expected):
    file = io.BytesIO()
    Image.new(mode, (8, 8), colour).save(file, **options)
    assert voc.open_image(file).getpixel((4, 4)) == expected


def heic():
    """A portrait photo as an iPhone stores it: sideways."""
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), "white")).save(file, exif=exif.tobytes())
    return file.getvalue()


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_an_iphone_photo_opens_upright(tmp_path, name):
    write(tmp_path, {name: heic(), "cut.heic": heic()[: len(heic()) // 2]})
    for source in tmp_path / name, io.BytesIO(heic()):
        photo = voc.open_image(source, at_least=800)
        assert (photo.size, photo.mode) == ((48, 64), "RGB")
    with pytest.raises(SetupError, match="cut.heic is damaged"):
        voc.open_image(tmp_path / "cut.heic")


def test_only_an_iphone_photo_installs_its_library(monkeypatch):
    assert "pillow_heif" not in bundle(["import detlab.voc"]).libraries
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    monkeypatch.setattr(images, "find_spec", lambda name: None)
    monkeypatch.setattr(images.sys, "executable", "false")  # so pip fails
    with pytest.raises(SetupError, match="damaged"):
        voc.open_image(io.BytesIO(b"no photo at all"))
    with pytest.raises(SetupError, match="HEIC photo.*could not be installed.*as a JPEG"):
        voc.open_image(io.BytesIO(heic()))


def test_students_are_never_sent_to_a_staff_command():
    assert [p for p in (ROOT / "detlab").rglob("*.py") if b"ps7 data" in p.read_bytes()] == []


def test_a_draft_is_smaller_and_upright():
    assert voc.open_image(io.BytesIO(picture(6, (1600, 1200))), at_least=224).size == (300, 400)


def test_a_cut_off_image_is_named(tmp_path):
    write(tmp_path, {"cut.jpg": picture(size=(400, 300))[:-500]})
    with pytest.raises(SetupError, match="cut.jpg is damaged"):
        voc.open_image(tmp_path / "cut.jpg")


def test_subset_renumbers_in_the_order_given(folder):
    generate(folder, images=12)
    split = voc.load_split("train")
    chosen = [5, 11, 2, 5, -2]
    subset = split.subset(torch.tensor(chosen))
    assert subset.objects.image.tolist() == sorted(subset.objects.image.tolist())
    for new, old in enumerate(chosen):
        assert subset.paths[new] == split.paths[old]
        assert torch.equal(subset.sizes[new], split.sizes[old])
        assert torch.equal(subset.objects.of(new).boxes, split.objects.of(old % 12).boxes)
    assert len(split.subset([]).objects) == 0


def test_digest_follows_content_and_order(folder):
    generate(folder, images=2)
    split = voc.load_split("train")
    before = split.digest()
    assert split.subset([1, 0]).digest() != before
    split.paths[0].write_bytes(picture())
    assert split.digest() != before
    split.paths[1].unlink()
    with pytest.raises(SetupError, match=split.paths[1].name):
        split.digest()


def test_generated_data_is_marked_and_repeatable(tmp_path, monkeypatch):
    digests = []
    for name, seed in ("a", 0), ("b", 0), ("b", 1):
        generate(tmp_path / name, images=4, seed=seed)
        monkeypatch.setenv("PS7_DATA", str(tmp_path / name))
        digests.append(voc.load_split("val").digest())
    assert digests[0] == digests[1] != digests[2]
    assert voc.load_split("val").generated and not dataset.settings().own


def test_generated_boxes_fit_their_shapes(folder):
    generate(folder, images=12)
    split = voc.load_split("train")
    for i in range(len(split)):
        coloured = np.ptp(np.asarray(split.image(i)).astype(int), axis=2) > 100
        for x1, y1, x2, y2 in split.objects.of(i).boxes.int().tolist():
            assert coloured[y1:y2, x1:x2].mean() > 0.4
            coloured[y1:y2, x1:x2] = False
        assert coloured.mean() < 0.001


def test_generating_never_replaces_real_data(folder):
    devkit(folder)
    with pytest.raises(SetupError, match="already holds"):
        generate(folder)
    assert stems("train") == ["a"]
