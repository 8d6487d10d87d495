"""Config layers, downloads and checkpoint conversion, through Snakemake."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import msgspec
import pytest
import transformers
import yaml

from tests.helpers import GOLDEN, ROOT, run_snakemake, write_json
from vdpcr.checkpoints.storage import load_model
from vdpcr.config import RunConfig
from vdpcr.steps.init import copy_workflow

DEFAULTS = yaml.safe_load((ROOT / "config/defaults.yaml").read_text())


def test_demo_values_do_not_leak_into_other_config(tmp_path):
    copy_workflow(tmp_path)
    snakefile = tmp_path / "Snakefile"
    snakefile.write_text(
        'include: "workflow/rules/common.smk"\n'
        "import json\n"
        'Path("actual.json").write_text(json.dumps(config))\n'
    )
    config_path = write_json(tmp_path / "mine.yaml", {"run": "mine", "joint": {"epochs": 2}})
    options = ["--configfile", config_path, "--config", "seeds=[7, 8]"]
    run_snakemake(tmp_path, "--snakefile", snakefile, "--list-rules", *options)
    overrides = {"run": "mine", "seeds": [7, 8], "joint": DEFAULTS["joint"] | {"epochs": 2}}
    expected = msgspec.convert(DEFAULTS | overrides, RunConfig, strict=False)
    actual = json.loads((tmp_path / "actual.json").read_text())
    assert msgspec.convert(actual, RunConfig) == expected


def test_invalid_config_stops_before_any_job(tmp_path):
    output = run_snakemake(tmp_path, "--config", "sead=1", "--", "record_inputs", check=False)
    assert "'sead' was unexpected" in output and "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_missing_input_file_stops_before_planning(tmp_path):
    options = ["--configfile", ROOT / "config/small.yaml", "--config", "features=absent.h5"]
    output = run_snakemake(tmp_path, "-n", *options, check=False)
    assert "absent.h5: no such file" in output and "Building DAG" not in output
    assert not (tmp_path / "results").exists()


@pytest.fixture
def server_url(tmp_path):
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_missing_files_are_downloaded(tmp_path, server_url):
    (tmp_path / "my data").mkdir()
    names = [name for name in DEFAULTS["urls"] if "1.0" in name or "1.1" in name]
    truncated_name, missing_name, html_name, valid_name, *local_names = names
    for name in local_names:
        (tmp_path / "my data" / name.replace(".zip", ".json")).write_text("mine")
    (tmp_path / "site" / valid_name).write_text("fetched")
    (tmp_path / "site" / truncated_name).write_text("PK and no more")
    (tmp_path / "site" / html_name).write_text("<!DOCTYPE html> This file was deleted")
    urls = {name: f"{server_url}/{name}" for name in names}
    config = write_json(
        tmp_path / "c.yaml", {"features": "none", "data_dir": "my data", "urls": urls}
    )
    output = run_snakemake(
        tmp_path, "--keep-going", "--configfile", config, "--", "record_inputs", check=False
    )
    downloads = tmp_path / "resources/downloads"
    assert {path.name for path in downloads.iterdir()} == {valid_name, "logs"}
    assert (downloads / valid_name).read_text() == "fetched"
    for name in (truncated_name, missing_name, html_name):
        assert f"Could not download {name} from {urls[name]}" in output
        assert f"save it as my data/{name}" in output


def test_base_is_converted_from_released_checkpoint(tmp_path, model):
    tokens = (GOLDEN / "vocab.txt").read_text().split()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    for component in (
        transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}),
        transformers.BertModel(transformers.BertConfig(vocab_size=44, **sizes)),
    ):
        component.save_pretrained(tmp_path / "bert")
    settings = {
        "encoder": "bert",
        "checkpoint": str(GOLDEN / "vilbert_joint.safetensors"),
        "checkpoint_config": str(GOLDEN / "vilbert_config.json"),
    }
    config = write_json(tmp_path / "c.yaml", settings)
    run_snakemake(tmp_path, "--configfile", config, "--", "results/paper/models/base")
    assert load_model(tmp_path / "results/paper/models/base").config == model.config
