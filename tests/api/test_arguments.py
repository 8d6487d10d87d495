"""Every argument of the public API raises InputError for a wrong type or value."""

import numpy as np
import pytest
import torch
from PIL import Image

import vdpcr
from vdpcr import InputError
from vdpcr.checkpoints.storage import save_model
from vdpcr.models.config import CoreferenceConfig

DIALOG, CANDIDATES = ["a girl", "is she young"], ["yes", "no"]
ALWAYS_INVALID = [1.5, True, b"a", {"a": 1}, {"a"}, object(), np.zeros((2, 2)), 10**5000, [1.5]]
INVALID_PATHS = ["", "a\0b", "\ud800", "absent", "~absent-user/a", "a" * 5000]
INVALID_DIALOGS = [None, 1, "a girl", ["a", "\ud800"], [["a", None]], [[]], iter(DIALOG)]
INVALID_VALUES = {
    "model": [None, 1, *INVALID_PATHS, __file__],
    "features": [0, *INVALID_PATHS, __file__],
    "resolver": [0, *INVALID_PATHS, __file__],
    "detector": [0, "", "a\0b", "\ud800"],
    "precision": [None, 32, "fp32", "float16", ["auto"]],
    "device": [0, "", "gpu", "meta", "cuda:99", torch.device("cuda:99")],
    "dialog": INVALID_DIALOGS,
    "candidates": [1, "no", [], [[], []], ["\udfff"], [["no"], "no"], range(10**12), iter(["no"])],
    "image": [None, -1, np.int64(99), [1], [1, None], [[1], [1]], *INVALID_PATHS, __file__],
    "beams": [None, "2", 0, 101, np.int64(-1)],
}


@pytest.fixture
def model_directory(vd_bert, tmp_path):
    """A model that can rank, resolve and answer."""
    coreference_config = CoreferenceConfig(16, 6, [(0, 1)])
    model = vd_bert.copy_with_config(scoring="generative", coreference_config=coreference_config)
    save_model(model, tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def loaded(model_directory, store):
    return vdpcr.load(model_directory, features=store.path, precision="float32")


@pytest.mark.parametrize(
    "name", ["model", "features", "resolver", "detector", "precision", "device"]
)
def test_load_rejects_invalid_argument(model_directory, name):
    for value in [*ALWAYS_INVALID, *INVALID_VALUES[name]]:
        with pytest.raises(InputError):
            vdpcr.load(**{"model": model_directory, name: value})


def test_device_overrides_the_default(loaded, model_directory, store, monkeypatch):
    expected = loaded.rank(DIALOG, CANDIDATES, image=1)[0]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for device in ("cpu", torch.device("cpu")):
        model = vdpcr.load(model_directory, features=store.path, precision="float32", device=device)
        assert model.rank(DIALOG, CANDIDATES, image=1)[0].score == pytest.approx(expected.score)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *(("rank", name) for name in ("dialog", "candidates", "image")),
        *(("resolve", name) for name in ("dialog", "image")),
        *(("answer", name) for name in ("dialog", "image", "beams")),
    ],
)
def test_method_rejects_invalid_argument(loaded, method, name):
    valid = {"dialog": [DIALOG] * 2, "image": 1} | (
        {"candidates": CANDIDATES} if method == "rank" else {}
    )
    for value in [*ALWAYS_INVALID, *INVALID_VALUES[name]]:
        arguments = valid | {name: value}
        with pytest.raises(InputError):
            getattr(loaded, method)(arguments.pop("dialog"), **arguments)


def test_arguments_are_validated_without_dialogs(loaded):
    with pytest.raises(InputError, match="`candidates` must be"):
        loaded.rank([], 1)
    with pytest.raises(InputError, match="`image` must be"):
        loaded.resolve([], 1.5)
    with pytest.raises(InputError, match="0 beams"):
        loaded.answer([], beams=0)


def test_numpy_integers_equal_python_integers(loaded):
    expected = loaded.rank([DIALOG] * 2, CANDIDATES, [1, 2])
    assert expected[0] != expected[1]
    assert loaded.rank([DIALOG] * 2, CANDIDATES, [np.int64(1), np.uint8(2)]) == expected
    assert loaded.rank([DIALOG] * 2, CANDIDATES, np.array([1, 2])) == expected
    assert loaded.answer(DIALOG, np.int32(1), np.int64(2)) == loaded.answer(DIALOG, 1, 2)


def test_unreadable_pil_image_is_rejected(loaded, tmp_path):
    path, truncated_path = tmp_path / "image.png", tmp_path / "truncated.png"
    Image.effect_noise((64, 64), 50).save(path)
    truncated_path.write_bytes(path.read_bytes()[:500])
    with Image.open(path) as closed:
        pass
    with Image.open(truncated_path) as truncated:
        for image in (closed, truncated, Image.new("RGB", (0, 5))):
            with pytest.raises(InputError, match=r"`image` (cannot be read|has the size)"):
                loaded.rank(DIALOG, CANDIDATES, image)
