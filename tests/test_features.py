"""The backbone and its cache."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from detlab import features
from detlab.backbone import MOBILENET, Backbone, find_weights, normalise, to_pixels
from detlab.features import cached, features_of
from detlab.files import SetupError
from detlab.voc import load_split


@pytest.fixture
def split(tmp_path, monkeypatch):
    monkeypatch.setenv("PS7_CACHE", str(tmp_path / "cache"))
    few = load_split("val").subset(range(5))
    return replace(few, paths=[tmp_path / shutil.copy(path, tmp_path) for path in few.paths])


@pytest.fixture
def weights(tmp_path, monkeypatch):
    shutil.copy(find_weights(MOBILENET), tmp_path / "model.safetensors")
    monkeypatch.setenv("PS7_BACKBONE", str(tmp_path))
    return tmp_path / "model.safetensors"


def test_features_are_the_pretrained_networks(split):
    backbone = Backbone(96)
    pixels = to_pixels([split.image(i) for i in range(5)], 96)
    (expected,) = backbone.trainable().eval()(normalise(pixels))
    torch.testing.assert_close(backbone(pixels)[0].float(), expected, atol=0.1, rtol=0.02)
    assert features_of(split, Backbone(96, (16, 32), stacked=True))[0].shape == (5, 416, 3, 3)


def test_a_second_call_reads_the_cache(split, monkeypatch):
    (first,) = features_of(split, Backbone(64))
    monkeypatch.setattr(features, "compute_features", None)
    assert features_of(split, Backbone(64))[0].equal(first)


def test_no_change_meets_a_stale_cache(split, weights):
    (first,) = features_of(split, Backbone(64))
    assert features_of(split, Backbone(96))[0].shape != first.shape
    assert not features_of(split, Backbone(64), mirrored=True)[0].equal(first)

    before = split.paths[2].stat()
    split.image(2).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(split.paths[2])
    os.utime(split.paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))
    (second,) = features_of(split, Backbone(64))
    assert [second[i].equal(first[i]) for i in range(5)] == [True, True, False, True, True]

    changed = {key: value.clone() for key, value in load_file(weights).items()}
    changed["conv_stem.weight"] *= 2
    save_file(changed, weights)
    assert not features_of(split, Backbone(64))[0].equal(second)


def test_an_interrupted_write_leaves_nothing(split, tmp_path, monkeypatch):
    def interrupted(tensors, path, metadata):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features, "save_file", interrupted)
        cached("x", "key", lambda: [torch.zeros(9)])
    assert list((tmp_path / "cache").iterdir()) == []


def test_any_damage_to_a_cached_file_is_repaired(split, tmp_path):
    right = [torch.arange(1, 7).half().reshape(2, 3), torch.ones(0, 4), torch.tensor([True])]
    cached("x", "other key", lambda: [tensor * 0 for tensor in right])
    (other,) = (tmp_path / "cache").iterdir()
    cached("x", "key", lambda: right)
    (path,) = set((tmp_path / "cache").iterdir()) - {other}
    whole = path.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    flipped = [whole[:i] + bytes([byte ^ 1]) + whole[i + 1 :] for i, byte in enumerate(whole)]
    retyped = [whole.replace(b'"F16"', b'"I16"'), whole.replace(b"[2,3]", b"[3,2]")]
    zeroed = whole[:header].ljust(len(whole), b"\0")
    for damaged in b"", whole[:-5], zeroed, other.read_bytes(), *retyped, *flipped:
        path.unlink()
        path.write_bytes(damaged)
        torch.testing.assert_close(cached("x", "key", lambda: right), right, atol=0, rtol=0)
        assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_changes_no_result(split, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("PS7_CACHE", str(split.paths[0] / "below a file"))
        assert cached("x", "key", lambda: [torch.ones(9)])[0].all()
    assert "Not a directory" in capsys.readouterr().err

    def full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(features, "save_file", full)
    assert cached("x", "key", lambda: [torch.ones(9)])[0].all()
    assert re.search("No space left.*PS7_CACHE", capsys.readouterr().err)
    assert list((tmp_path / "cache").iterdir()) == []


def test_the_hub_is_never_asked_for_a_token(monkeypatch):
    monkeypatch.delenv("PS7_BACKBONE", raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, token: f"token={token}")
    assert find_weights("never-cached").name == "token=False"


def test_concurrent_runs_all_get_whole_results(split):
    with ThreadPoolExecutor(8) as pool:
        sums = pool.map(lambda _: cached("x", "k", lambda: [torch.ones(10**6)])[0].sum(), range(16))
        assert set(map(float, sums)) == {10**6}


def test_bad_weights_are_an_error_and_never_random_ones(weights):
    for write in (
        lambda: weights.write_bytes(b"no"),
        lambda: save_file({"x": torch.ones(1)}, weights),
    ):
        write()
        with pytest.raises(SetupError, match="model.safetensors is damaged"):
            Backbone().trainable()
    weights.unlink()
    with pytest.raises(SetupError, match="model.safetensors is missing"):
        Backbone()


def test_a_damaged_image_is_named(split):
    split.paths[4].write_bytes(split.paths[4].read_bytes()[:900])
    with pytest.raises(SetupError, match=split.paths[4].name):
        features_of(split, Backbone(64))


def test_weights_load_from_a_folder(shared, monkeypatch):
    monkeypatch.setenv("PS7_BACKBONE", str(shared / "backbone"))
    assert "7 x 7" in Backbone().layer_table()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(split, tmp_path):
    """The features agree with the CPU's, and the whole notebook runs with its checks on both."""
    from autograder.authoring.assignment import load
    from autograder.authoring.run import run

    on_gpu, on_cpu = Backbone(), Backbone()
    on_cpu.device = torch.device("cpu")
    pixels = to_pixels([split.image(0)], 224)
    torch.testing.assert_close(on_gpu(pixels)[0], on_cpu(pixels)[0], atol=0.3, rtol=0.05)
    assert run(load("ps7"), tmp_path)["map"] >= 0.12
    assert "Running on: cuda" in (tmp_path / "ps7.html").read_text()
