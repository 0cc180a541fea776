import errno
import hashlib
import io
import select
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from detlab import voc
from detlab.files import SetupError
from detlab.voc import dataset, download
from detlab.voc.download import TEST, TRAINVAL, fetch
from detlab.voc.generated import generate


def data_set(prefix, database, label, **splits):
    image = io.BytesIO()
    Image.new("RGB", (20, 20)).save(image, "JPEG")
    xml = (
        f"<annotation><source><database>{database}</database></source><object><name>{label}</name>"
        "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
        "</annotation>"
    )
    files = {}
    for split, name in splits.items():
        files[f"{prefix}ImageSets/Main/{split}.txt"] = name.encode()
        files[f"{prefix}Annotations/{name}.xml"] = xml.encode()
        files[f"{prefix}JPEGImages/{name}.jpg"] = image.getvalue()
    return files


def as_tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def as_zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return archive.getvalue()


MOCK_VOC = ("VOCdevkit/VOC2007/", "The VOC2007 Database", "cat")
OFFICIAL = {
    f"{TRAINVAL}.tar": as_tar(data_set(*MOCK_VOC, train="000001", val="000002")),
    f"{TEST}.tar": as_tar(data_set(*MOCK_VOC, test="000003")),
}
BEES = data_set("", "Unknown", "bee", train="a", val="b") | {"dataset.toml": b'name = "Bees"'}


class Mirror(BaseHTTPRequestHandler):
    """The first part of the path chooses how the server behaves."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, mood, name = self.path.split("/")
        if mood == "down":
            return self.send_error(503)
        body = (OFFICIAL | {"bees": as_zip(BEES)})[name] if mood != "page" else b"<html>"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if mood in ("silent", "trickle"):
            with suppress(ConnectionError):
                while not select.select([self.connection], [], [], 0.02)[0]:  # until it hangs up
                    self.wfile.write(b"." * (mood == "trickle"))
            return
        self.wfile.write(body[:100] if mood == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        moods = ("down", "cut", "page", "good")
        mirrors = {n: [f"{server.url}/{m}/{n}.tar" for m in moods] for n in (TRAINVAL, TEST)}
        sums = {name: ("md5", hashlib.md5(body).hexdigest()) for name, body in OFFICIAL.items()}
        monkeypatch.setattr(download, "MIRRORS", mirrors)
        monkeypatch.setattr(download, "CHECKSUMS", sums)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("PS7_DATA", raising=False)
        monkeypatch.delenv("PS7_ARCHIVE", raising=False)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def test_first_use_tries_mirrors_until_one_is_whole(server):
    assert len(voc.load_split("train")) == len(voc.load_split("val")) == 1
    assert len(server.requests) == 4
    assert dataset.settings() == dataset.Settings()


@pytest.mark.parametrize("order", [("test", "val"), ("val", "test")])
def test_the_test_split_joins_the_others(order):
    names = {split: voc.load_split(split).paths[0].stem for split in order}
    assert names == {"val": "000002", "test": "000003"}


def test_when_every_mirror_fails(server, folder):
    download.MIRRORS[TRAINVAL].pop()
    with pytest.raises(SetupError) as error:
        voc.load_split("train")
    for part in "503", "closed after 100", "checksum", f"{Path.cwd()} as {TRAINVAL}.tar", "Colab":
        assert part in str(error.value)
    assert not dataset.on_disk()


def test_a_stalled_or_trickling_mirror_is_left(server, monkeypatch):
    good = download.MIRRORS[TRAINVAL][-1]
    download.MIRRORS[TRAINVAL] = [good.replace("good", mood) for mood in ("silent", "trickle")]
    monkeypatch.setattr(download, "TIMEOUT", 0.5)
    with pytest.raises(SetupError, match="silent.*timed out\n.*trickle.*too slow"):
        voc.load_split("train")
    download.MIRRORS[TRAINVAL].append(good)
    assert len(voc.load_split("train")) == 1


def test_a_full_disk_is_not_blamed_on_the_mirrors(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(download, "_download", full)
    with pytest.raises(SetupError, match="cannot be put in .*No space left.*1 GB free"):
        voc.load_split("train")


def test_deleting_voc_as_advised_gets_a_fresh_copy(folder):
    shutil.rmtree(fetch(folder))
    assert len(voc.load_split("train")) == 1


def test_a_misspelt_split_downloads_nothing(server):
    with pytest.raises(SetupError, match="no split 'valid'"):
        voc.load_split("valid")
    assert server.requests == []


@pytest.mark.parametrize("place", [".", "data"])
def test_an_uploaded_official_archive_is_verified_and_used(server, folder, place):
    archive = Path(place, f"{TRAINVAL}.tar")
    archive.write_bytes(OFFICIAL[archive.name][:2048])
    with pytest.raises(SetupError, match=f"{archive.name} is incomplete"):
        fetch(folder)
    archive.write_bytes(OFFICIAL[archive.name])
    assert len(voc.load_split("val")) == 1
    assert archive.exists() and server.requests == []


def test_fetching_again_restores_a_deleted_file(folder):
    path = voc.load_split("train").paths[0]
    path.unlink()
    with pytest.raises(SetupError, match=f"{path.name}.*delete the folder VOC2007"):
        voc.load_split("train")
    fetch(folder)
    assert path.exists()


@pytest.mark.parametrize("pack", [as_tar, as_zip])
@pytest.mark.parametrize("wrapper", ["", "./", "my bees/"])
def test_a_local_archive(folder, pack, wrapper):
    (folder / "README.md").write_text("mine")
    files = {wrapper + name: body for name, body in (BEES | {"README.md": b"theirs"}).items()}
    Path("bees").write_bytes(pack(files | {"__MACOSX/._a.xml": b""}))
    assert fetch(folder, archive="bees") == folder
    assert dataset.settings().name == "Bees" and voc.load_split("val").classes == ("bee",)
    assert (folder / "README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_zip(BEES)[:-50], "cannot be unpacked"),
        (as_tar(BEES)[:3584], "cut short"),
        (as_zip(BEES | {"ImageSets/Main/val.txt": b"c"}), "no whole trainval split"),
        (as_zip({"labels.json": b"{}"}), "no XML files"),
        (as_tar(BEES | {"../../../outside": b""}), "cannot be unpacked"),
    ],
    ids=["cut zip", "cut tar", "an image short", "another format", "a path that leads outside"],
)
def test_a_bad_archive_leaves_nothing(folder, content, cause):
    Path("bad").write_bytes(content)
    with pytest.raises(SetupError, match=f"bad .*{cause}"):
        fetch(folder, archive=Path("bad"))
    assert {path.name for path in Path().rglob("*")} <= {"bad", "data", ".lock"}


def test_a_zip_writes_nothing_outside(folder):
    Path("bees.zip").write_bytes(as_zip(BEES | {"../../../outside": b""}))
    fetch(folder, archive="bees.zip")
    assert {path.name for path in Path().iterdir()} == {"bees.zip", "data"}


@pytest.mark.parametrize("moves", [0, 1, 3, 6])
def test_an_interrupted_run_is_finished_by_the_next(folder, monkeypatch, moves):
    rename, done = Path.rename, []

    def interrupted(path, target):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(rename(path, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        fetch(folder)
    assert not dataset.on_disk()
    assert len(voc.load_split("trainval")) == 2


def test_concurrent_runs_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        assert [len(split) for split in pool.map(voc.load_split, ["trainval"] * 8)] == [2] * 8
    assert len(server.requests) == 4


def test_a_course_archive_replaces_the_mirrors(server, monkeypatch):
    monkeypatch.setenv("PS7_ARCHIVE", f"{server.url}/page/bees")
    with pytest.raises(SetupError, match="page/bees .*not to a page"):
        voc.load_split("train")
    monkeypatch.setenv("PS7_ARCHIVE", f"{server.url}/good/bees")
    assert voc.load_split("train").classes == ("bee",)
    with pytest.raises(SetupError, match="no test images"):
        voc.load_split("test")
    assert server.requests == ["/page/bees", "/good/bees"]


def test_a_missing_course_archive_asks_for_an_upload(server, monkeypatch):
    monkeypatch.setenv("PS7_ARCHIVE", "bees.zip")
    with pytest.raises(SetupError, match="bees.zip is missing. Upload"):
        voc.load_split("train")
    Path("bees.zip").write_bytes(as_zip(BEES))
    assert voc.load_split("train").classes == ("bee",)
    assert server.requests == []


def test_leftover_voc_never_stands_in_for_a_course_archive(folder, monkeypatch):
    fetch(folder)
    monkeypatch.setenv("PS7_ARCHIVE", "bees.zip")
    with pytest.raises(SetupError, match="uses the data in bees.zip"):
        voc.load_split("train")


def test_a_course_archive_may_hold_voc(server, monkeypatch):
    monkeypatch.setenv("PS7_ARCHIVE", f"{server.url}/good/{TRAINVAL}.tar")
    assert len(voc.load_split("train")) == len(voc.load_split("val")) == 1


def test_data_sets_are_never_mixed(folder, tmp_path):
    Path("bees.zip").write_bytes(as_zip(BEES))
    fetch(folder)
    generate(tmp_path / "shapes", images=1)
    with pytest.raises(SetupError, match="already holds VOC 2007"):
        fetch(folder, archive="bees.zip")
    with pytest.raises(SetupError, match="already holds a data set"):
        fetch(tmp_path / "shapes", archive="bees.zip")
    with pytest.raises(SetupError, match="holds generated data"):
        fetch(tmp_path / "shapes")


def test_photos_in_another_format_are_not_answered_with_voc(server, folder):
    (folder / "bee.jpg").touch()
    with pytest.raises(SetupError, match="bee.jpg, but no PASCAL VOC XML"):
        voc.load_split("train")
    assert server.requests == []


def test_a_folder_that_cannot_be_written():
    Path("file").touch()
    with pytest.raises(SetupError, match="Set PS7_DATA"):
        fetch(Path("file/data"))
