"""No command overwrites one of its inputs, or a model without --force."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.helpers import CASES, CPU, GOLDEN, generate_dialogs, read_tree, write_visdial_file
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.cli import app
from vdpcr.errors import InputError
from vdpcr.features.image_files import find_images
from vdpcr.steps.extract import extract_images
from vdpcr.steps.pretrained import convert_checkpoint

RANK = "rank model dialogs.json --features store.h5"
CONVERT = "convert released.safetensors --config released.json --vocab vocab.txt"


@pytest.fixture(autouse=True)
def working_directory(model, golden_directory, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(model, Path("model"), "trained card", ["yes"], golden_directory)
    shutil.copytree(golden_directory, "other")
    shutil.copytree(CASES / "npz_directory", "npz")
    for name, source in {
        "store.h5": store.path,
        "vispro.jsonlines": CASES / "gold.jsonlines",
        "features.lmdb/data.mdb": CASES / "ordered_dict.mdb",
        "released.safetensors": GOLDEN / "vilbert_joint.safetensors",
        "released.json": GOLDEN / "vilbert_config.json",
        "vocab.txt": GOLDEN / "vocab.txt",
        "encoder/config.json": GOLDEN / "vilbert_config.json",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, name)
    dialogs = generate_dialogs(dialog_count=1, round_count=1, option_count=2)
    write_visdial_file(Path("dialogs.json"), dialogs)
    Path("images").mkdir()
    Image.new("RGB", (4, 4)).save("images/1.png")
    Path("symlink").symlink_to("store.h5")
    Path("hardlink").hardlink_to("store.h5")


def run_command(command):
    assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0


def assert_rejected(command, message):
    expected = read_tree(Path())
    with pytest.raises(InputError, match=message):
        run_command(command)
    assert read_tree(Path()) == expected


@pytest.mark.parametrize(
    "command",
    [
        f"{RANK} -o dialogs.json",
        f"{RANK} -o store.h5",
        f"{RANK} -o symlink",
        f"{RANK} -o hardlink",
        f"{RANK} -o model/answers.json",
        f"{RANK} -o model/resolver/config.json",
        f"{RANK} --resolver other -o other/model.safetensors",
        "rank model dialogs.json --features symlink -o store.h5",
        "rank model dialogs.json --images images -o images/1.png",
        "rank model dialogs.json --images images --detector encoder -o encoder/config.json",
        "generate model dialogs.json --features store.h5 -o store.h5",
        "resolve model vispro.jsonlines --features store.h5 -o store.h5",
        "features import features.lmdb -o features.lmdb/data.mdb",
        "features import npz -o npz/COCO_val2014_000000000011.npz",
        "features extract images --detector encoder -o images/1.png",
        "features extract images --detector encoder -o encoder/config.json",
        "convert model/model.safetensors --force -o model",
        "convert released.safetensors --config encoder/config.json --force -o encoder",
        "convert released.safetensors --vocab model --force -o model",
        "convert released.safetensors --vocab model/resolver --force -o model",
        f"{CONVERT} --force -o vocab.txt",
    ],
)
def test_output_aliasing_input_is_rejected(command):
    assert_rejected(command, "the output is also an input")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{CONVERT} -o model", "pass --force"),
        (f"{CONVERT} --force -o store.h5", "the output is a file"),
        (f"{RANK} -o other/config.json", "a file of a model"),
        ("features import npz -o other/model.safetensors", "a file of a model"),
        ("features import npz -o other", "the output is a directory"),
    ],
)
def test_existing_model_or_wrong_output_type_is_rejected(command, message):
    assert_rejected(command, message)


def test_force_replaces_entire_model():
    run_command(f"{CONVERT} --force -o model")
    run_command(f"{CONVERT} -o reference/model")
    assert read_tree(Path("model")) == read_tree(Path("reference/model"))


def test_workflow_replaces_model_without_force():
    inputs = map(Path, ["released.safetensors", "released.json", "vocab.txt"])
    convert_checkpoint(*inputs, Path("model"), history="cap")
    assert load_model(Path("model")).config.history == "cap"
    assert not Path("model/resolver").exists()


@pytest.mark.parametrize(
    ("command", "output"), [(RANK, "model/ranks.json"), ("features import npz", "npz/store.h5")]
)
def test_existing_output_in_input_directory_is_replaced(command, output):
    Path(output).write_text("previous")
    run_command(f"{command} -o {output}")
    assert Path(output).read_bytes() != b"previous"


def test_concurrent_extraction_is_rejected_and_preserves_cache(store):
    files, output = find_images([Path("images")]), Path("extracted.h5")

    def encode_during_second_extraction(images):
        with pytest.raises(InputError, match="another process is writing it"):
            extract_images(files, output, SimpleNamespace(**encoder_fields, encode=encode))
        return encode(images)

    def encode(images):
        return [store.read_regions(1)]

    encoder_fields = {
        "identity": "stub@1",
        "batch_size": 1,
        "device": CPU,
        "preprocess": lambda image_id, image: image_id,
    }
    encoder = SimpleNamespace(**encoder_fields, encode=encode_during_second_extraction)
    assert extract_images(files, output, encoder) == 1
    assert list(Path().glob("*extracted*")) == [output]
