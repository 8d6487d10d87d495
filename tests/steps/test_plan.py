import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

from tests.helpers import ROOT, read_tree, run_snakemake, run_vdpcr, write_lines
from tests.tiny_image_encoders import save_tiny_image_encoder
from vdpcr.checkpoints.converters.hugging_face import convert_pretrained_encoder
from vdpcr.config import DemoConfig
from vdpcr.data.demo import write_demo
from vdpcr.errors import InputError
from vdpcr.steps.demo_models import write_demo_encoder
from vdpcr.steps.plan import create_plan, format_plan, measurement, pretrained_sources

FEATURES = "visdial_image_feats.lmdb/data.mdb"
CHECKPOINT = "bestmodel_no_dense_finetuning"
PAPER_FILES = [
    *(f"visdial_1.0_{split}.zip" for split in ("train", "val", "test")),
    *(f"{split}.vispro.1.1.jsonlines" for split in ("train", "val", "test")),
    *("visdial_1.0_train_dense_sample.json", "visdial_1.0_val_dense_annotations.json"),
    *(FEATURES, CHECKPOINT),
]


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    write_demo(directory / "data", DemoConfig(train=100, val=8, test=8))
    write_demo_encoder(directory / "encoder")
    return directory


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # `create_plan` sets variables.
    monkeypatch.setattr(measurement, "MIN_TRAINING_SECONDS", 0)
    monkeypatch.setattr(measurement, "MIN_INFERENCE_SECONDS", 0)
    monkeypatch.setattr(measurement, "measure_startup", lambda statement: 1.0)


@pytest.fixture
def data_directory(tmp_path, demo_files):
    """Its name contains the separator of the paths that Snakemake prints."""
    return Path(shutil.copytree(demo_files / "data", tmp_path / "data, copied"))


@pytest.fixture
def write_config(data_directory, demo_files):
    def write(**overrides):
        config = yaml.safe_load((ROOT / "config/config.yaml").read_text())
        config |= {"run": "test", "demo": None, "data_dir": str(data_directory)}
        config |= {"encoder": str(demo_files / "encoder")} | overrides
        Path("test.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return Path("test.yaml")

    return write


def index_inputs(plan, directory):
    return {str(Path(item["path"]).relative_to(directory)): item for item in plan["inputs"]}


def get_training_seconds(plan):
    jobs = (job for job in plan["jobs"] if job["rule"] == "train_model")
    return {job["wildcards"]["model"]: job["seconds"] for job in jobs}


def test_empty_files_are_unusable(write_config, data_directory):
    for name in PAPER_FILES:
        (data_directory / name).write_bytes(b"")
    plan = create_plan("main", write_config(checkpoint=CHECKPOINT), measure=False)
    inputs = index_inputs(plan, data_directory)
    assert {name: item["status"] for name, item in inputs.items()} == dict.fromkeys(
        PAPER_FILES, "unusable"
    )
    assert all(name in item["reason"] for name, item in inputs.items())
    assert "0 present, 0 missing, 10 unusable" in format_plan(plan).splitlines()[-1]


def test_cli_reports_missing_files_with_addresses_and_alternatives(write_config, data_directory):
    for name in (FEATURES, "visdial_1.0_train.zip"):
        (data_directory / name).unlink()
    config = write_config(checkpoint=CHECKPOINT, checkpoint_config="sizes.json")
    plan = json.loads(run_vdpcr("plan", "main", "--config", config, "--no-measure", "--json"))
    inputs = index_inputs(plan, data_directory)
    missing = {name: item for name, item in inputs.items() if item["status"] == "missing"}
    assert missing.keys() == {FEATURES, CHECKPOINT, "visdial_1.0_train.zip", "sizes.json"}
    assert missing["visdial_1.0_train.zip"]["url"].startswith("https://www.dropbox.com/")
    assert missing["sizes.json"]["url"] is None
    assert {name for name, item in inputs.items() if item["reported_offline"]} == {
        FEATURES,
        CHECKPOINT,
    }
    assert "`features: extract` and `checkpoint: null`" in format_plan(plan)
    # The official train split, the demo's val and test, and the published features' shape.
    assert plan["disk"]["bytes"]["feature stores"] == (123_287 + 16) * 36 * (2048 + 1601) * 4
    assert {FEATURES, CHECKPOINT} <= set(plan["disk"]["unknown"])
    assert plan["uses_official_sizes"] and plan["time"] is None
    assert not Path("results").exists() and not Path("resources").exists()


def test_dense_labels_of_another_split_are_unusable(write_config, data_directory):
    name = "visdial_1.0_val_dense_annotations.json"
    shutil.copy(data_directory / "visdial_1.0_train_dense_sample.json", data_directory / name)
    plan = create_plan("results/test/data/visdial_val", write_config(), measure=False)
    inputs = index_inputs(plan, data_directory)
    assert {key: item["status"] for key, item in inputs.items()} == {
        "visdial_1.0_val.zip": "present",
        name: "unusable",
    }
    assert "no such round" in inputs[name]["reason"]


@pytest.mark.parametrize(
    ("target", "message"),
    [("table99", "Unknown target 'table99'"), ("results/test/models/mb_jx", "Unknown model")],
)
def test_refusal_is_one_message(write_config, target, message):
    with pytest.raises(InputError, match=f"^{message}") as error:
        create_plan(target, write_config(), measure=False)
    assert "\n" not in str(error.value)


def test_finished_jobs_cost_nothing_and_results_stay_unchanged(write_config, data_directory):
    config, target = write_config(), "results/test/data/splits.json"
    run_snakemake(Path.cwd(), "--configfile", config, "--", target)
    # As after a copy: the workflow would put this mtime back in order.
    os.utime("results/test/data/splits_uncapped_test.json", (1, 1))

    def read_state():
        files = filter(Path.is_file, Path("results").rglob("*"))
        return read_tree(Path("results")), {path: path.stat().st_mtime_ns for path in files}

    expected = read_state()
    assert "is up to date" in format_plan(create_plan(target, config))
    plan = create_plan(target, write_config(max_dialogs={"test": 2}), measure=False)
    assert [job["rule"] for job in plan["jobs"]] == ["cap_test_split"]
    assert read_state() == expected


def test_time_scales_with_each_job_counts(write_config):
    grid = {"from": "base", "validations": 1, "grid": {"epochs": [1, 2, 4]}}
    names = [f"long.epochs-{count}" for count in (1, 2, 4)]
    models = {"long": grid, "all": {"ensemble": [*names, "mb_jc_hp_all", "mb_jc_hp_cap"]}}
    plan = create_plan("results/test/metrics/all.json", write_config(models=models))
    assert plan["time"]["unmeasured"] == [] and plan["time"]["dialogs"] == "the run's"
    assert plan["time"]["total_seconds"] == pytest.approx(sum(j["seconds"] for j in plan["jobs"]))
    # These share one measurement, so the relations are exact at any speed.
    seconds = get_training_seconds(plan)
    one, two, four = (seconds[name] for name in names)
    assert two > one and four - two == pytest.approx(2 * (two - one))
    assert seconds["mb_jc_hp_cap"] < seconds["mb_jc_hp_all"]
    assert "one job at a time" in format_plan(plan)
    assert not Path("results").exists()


def test_uncached_encoder_is_measured_without_its_weights(write_config, demo_files, monkeypatch):
    def download_snapshot(name, allow_patterns, local_dir):
        local_dir.mkdir(parents=True)
        for pattern in allow_patterns:
            for path in (demo_files / "encoder").glob(pattern):
                shutil.copy(path, local_dir)
        assert not list(local_dir.glob("*.safetensors"))

    monkeypatch.setattr(pretrained_sources, "snapshot_download", download_snapshot)
    config = write_config(encoder="example/tiny", features="none")
    plan = create_plan("results/test/models/base", config)
    assert plan["models"] == [{"name": "example/tiny", "status": "not cached"}]
    assert get_training_seconds(plan)["base"] > 1
    parameters = convert_pretrained_encoder(str(demo_files / "encoder")).parameters()
    model_bytes = sum(parameter.nbytes for parameter in parameters)
    assert plan["disk"]["bytes"]["models"] == pytest.approx(2 * model_bytes, rel=0.02)


def test_unavailable_encoder_is_reported_as_unmeasured(write_config, monkeypatch):
    def fail_download(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(pretrained_sources, "snapshot_download", fail_download)
    plan = create_plan("results/test/models/base", write_config(encoder="example/tiny"))
    assert get_training_seconds(plan) == {"base": None}
    assert "(1 job): example/tiny: it is not a directory" in format_plan(plan)
    assert "results/test/models/base" in plan["disk"]["unknown"]


def test_own_dialogs_and_their_photographs(write_config, data_directory, tmp_path):
    Image.new("RGB", (20, 20)).save(data_directory / "my cat.png")
    for split, count in (("train", 12), ("val", 3)):
        rounds = [
            {"question": "what color is it", "answer": "red", "candidates": ["red", "blue"]},
            {"question": "where is it", "answer": "a hill"},
        ]
        records = [
            {"image": "my cat.png", "caption": f"a cat {split} {index}", "rounds": rounds}
            for index in range(count)
        ]
        write_lines(data_directory / f"{split}.jsonl", records)
    config = write_config(
        dialogs={"train": "train.jsonl", "val": "val.jsonl"},
        detector=save_tiny_image_encoder("dinov2", tmp_path / "detector"),
    )
    plan = create_plan("results/test/metrics/base.json", config)
    assert [item["status"] for item in plan["inputs"]] == ["present", "present"]
    assert {"extraction", "training: ranking", "scoring"} <= plan["time"]["groups"].keys()
    assert plan["time"]["unmeasured"] == [] and not plan["uses_official_sizes"]
    assert plan["disk"]["bytes"]["feature stores"] == 15 * 36 * 8 * 4

    (data_directory / "my cat.png").write_bytes(b"")
    with (data_directory / "val.jsonl").open("a") as stream:
        stream.write("\n{")
    plan = create_plan("results/test/metrics/base.json", config, measure=False)
    inputs = index_inputs(plan, data_directory)
    assert "my cat.png: invalid" in inputs["train.jsonl"]["reason"]
    assert "val.jsonl, line" in inputs["val.jsonl"]["reason"]
