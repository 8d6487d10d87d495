"""Dry runs: each target depends on the models that it needs, and on no others."""

import re

import pytest

from tests.helpers import ROOT, parse_planned_outputs, run_snakemake
from vdpcr.steps.init import copy_workflow

RULES = ["crf_cap", "crf", "cap", "all"]
PHASE_0_MODELS = {"base", "m_s", "m_l"}
VD_BERT_MODELS = {"vd_bert_grounded", "vd_bert"}
ABLATION_MODELS = {
    f"vd_bert_{variant}{stage}"
    for variant in ("no_history", "one_turn", "text_only")
    for stage in ("", "_grounded")
}
CASE_STUDY_MODELS = PHASE_0_MODELS | {"mb_jc", "base_hp_all", "mb_jc_hp_crf_cap"}
PAPER_OPTIONS = ["--configfile", ROOT / "config/paper.yaml"]


def add_finetunes(*starts, suffix=""):
    return {*starts, *(f"{start}_hp_{rule}{suffix}" for start in starts for rule in RULES)}


def list_planned_outputs(directory, *arguments):
    return parse_planned_outputs(run_snakemake(directory, "-n", *arguments))


def list_planned_models(directory, *arguments):
    outputs = list_planned_outputs(directory, *arguments)
    return {output.replace("models/", "") for output in outputs if "models/" in output}


EXPECTED_MODELS = {
    "table1": PHASE_0_MODELS | {"mb_j", "mb_jc", "pcr_bert", "pcr_spanbert"},
    "table2": {
        *PHASE_0_MODELS,
        *VD_BERT_MODELS,
        *add_finetunes("mb_j", "mb_jc", "vd_bert"),
        "base_hp_all",
    },
    "table3": PHASE_0_MODELS | {"mb_jc"},
    "table4": PHASE_0_MODELS | {"mb_jc"},
    "table5": PHASE_0_MODELS | VD_BERT_MODELS | add_finetunes("mb_jc", "vd_bert"),
    "table6": PHASE_0_MODELS | add_finetunes("mb_jc") | {"base_hp_all"},
    "figure5": {"base"},
    "figure7": PHASE_0_MODELS | {"mb_jc", *(f"mb_jc_pcr{weight}" for weight in (0, 0.01, 0.5, 1))},
    "figure8": CASE_STUDY_MODELS,
    "figure9": CASE_STUDY_MODELS,
    "tradeoff": PHASE_0_MODELS | VD_BERT_MODELS | add_finetunes("mb_jc") | {"mb_j"},
    "pronouns": PHASE_0_MODELS,
    "image_ablation": PHASE_0_MODELS | {"mb_jc"},
    "vd_bert_ablation": VD_BERT_MODELS | ABLATION_MODELS,
    "vd_bert_settings": VD_BERT_MODELS | {"vd_bert_gen"},
    "submission": PHASE_0_MODELS | add_finetunes("mb_jc", suffix="_trainval"),
}


@pytest.mark.parametrize("target", EXPECTED_MODELS)
def test_target_plans_expected_models(tmp_path, target):
    models = list_planned_models(tmp_path, *PAPER_OPTIONS, "--", target)
    assert {name for name in models if not name.startswith("encoder")} == EXPECTED_MODELS[target]


def test_submissions_has_every_model_of_tables_2_and_5(tmp_path):
    expected = {
        *("base", "base_hp_all", "fusion", "mb_j", "mb_j_hp_crf_cap"),
        *add_finetunes("mb_jc", "vd_bert"),
        *(f"{start}_hp_ensemble" for start in ("mb_j", "mb_jc", "vd_bert")),
    }
    outputs = list_planned_outputs(tmp_path, *PAPER_OPTIONS, "--", "submissions")
    actual = {output for output in outputs if output.startswith("submissions/")}
    assert actual == {f"submissions/{name}.json" for name in expected}


def test_published_rows_do_not_select_models(tmp_path):
    copy_workflow(tmp_path)
    path = tmp_path / "resources/published/table5.csv"
    header, *rows = path.read_text("utf-8").splitlines()
    path.write_text(f"{header}\nmb_j_hp_all,{rows[-1].partition(',')[2]}\n", "utf-8")
    models = list_planned_models(tmp_path, "--snakefile", tmp_path / "Snakefile", "table5")
    assert models == EXPECTED_MODELS["table5"] | {"encoder"}


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("metrics/mb_jcc.json", "mb_jcc"),
        ("models/mb_jcc", "mb_jcc"),
        ("models/mb_jc_pcr0.10", "mb_jc_pcr0.10"),
        ("metrics/mb_jc_pcr0.3.json", "mb_jc_pcr0.3"),  # The demo's own weight.
    ],
)
def test_unknown_model_error_lists_valid_names(tmp_path, target, name):
    output = run_snakemake(tmp_path, "-n", f"results/demo/{target}", check=False)
    assert output.count(f"error: Unknown model '{name}'") == 1
    assert "The valid names are base, mb_j, mb_jc, " in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mb_jc_pcr0.25", {"mb_jc_pcr0.25"}),
        ("mb_jc_pcr0.25_hp_ensemble", add_finetunes("mb_jc_pcr0.25")),
    ],
)
def test_pcr_weight_outside_config_is_planned(tmp_path, name, expected):
    models = list_planned_models(tmp_path, f"results/demo/metrics/{name}.json")
    assert models == {"encoder", *PHASE_0_MODELS, *expected}


def test_seeds_have_separate_models_and_share_encoder(tmp_path):
    models = list_planned_models(tmp_path, "--config", "seeds=[3, 5]", "--", "table4")
    names = EXPECTED_MODELS["table4"]
    assert models == {"encoder", *names, *(f"seed_5/{name}" for name in names)}


def test_visdial_0_9_plans_only_vd_bert_tables(tmp_path):
    options = ["-n", *PAPER_OPTIONS, "--config", "visdial=v0.9"]
    output = run_snakemake(tmp_path, *options)
    assert "visdial_0.9_train.zip" in output and "visdial_1.0" not in output
    tables = {path for path in parse_planned_outputs(output) if path.endswith(".md")}
    assert tables == {"tables/vd_bert_ablation.md", "tables/vd_bert_settings.md"}
    assert "Set visdial: v1.0" in run_snakemake(tmp_path, *options, "--", "table5", check=False)


def test_vd_bert_checkpoint_replaces_first_stage(tmp_path):
    (tmp_path / "e30.bin").touch()
    overrides = ["--config", "data_dir=.", "vd_bert={checkpoint: e30.bin}"]
    output = run_snakemake(tmp_path, "-n", *PAPER_OPTIONS, *overrides, "--", "vd_bert_settings")
    assert re.search(r"rule convert_checkpoint:\n.*\n +output: \S+/vd_bert_grounded\n", output)
    assert re.search(r"^train_model +2$", output, re.MULTILINE)


@pytest.mark.parametrize(("config_name", "model"), [("paper", "mb_jc"), ("fast", "mb_jc_shared")])
def test_full_size_config_plans_main_target(tmp_path, config_name, model):
    config_path = ROOT / f"config/{config_name}.yaml"
    output = run_snakemake(tmp_path, "-n", "--configfile", config_path, "--", "main")
    assert re.search(r"rule convert_checkpoint:\n.*\n +output: \S+/base\n", output)
    assert "resources/downloads/visdial_1.0_train.zip" in output
    expected = {f"submissions/{model}_hp_ensemble.json", f"models/{model}_hp_crf_trainval"}
    assert expected <= parse_planned_outputs(output)


def test_small_config_plans_default_target_without_features(tmp_path):
    outputs = list_planned_outputs(tmp_path, "--configfile", ROOT / "config/small.yaml")
    assert {"tables/table2.md", "metrics/mb_jc_shared.json"} <= outputs
    assert not {"data/regions.h5", "tables/image_ablation.md"} & outputs


def test_photos_config_needs_no_published_features_or_checkpoint(tmp_path):
    config_path = ROOT / "config/photos.yaml"
    targets = ["main", "image_ablation"]
    output = run_snakemake(tmp_path, "-n", "--configfile", config_path, "--", *targets)
    assert "downloads/train2014.zip" in output
    assert "lmdb" not in output and "bestmodel" not in output
    expected = {
        "scores/mb_jc_shared/val_swapped.parquet",
        "data/regions_test.h5",
        "submissions/capped/mb_jc_shared_hp_ensemble.json",
    }
    assert expected <= parse_planned_outputs(output)


def test_vlm_needs_only_official_dialogs_images_and_vispro(tmp_path):
    output = run_snakemake(tmp_path, "-n", "--configfile", ROOT / "config/paper.yaml", "--", "vlm")
    downloads = set(re.findall(r"output: resources/downloads/(\S+)", output))
    assert all(re.search(r"visdial_1\.0|vispro|201[48]\.zip", name) for name in downloads)
    assert "train2014.zip" in downloads
    outputs = parse_planned_outputs(output)
    assert "submissions/vlm_jc_hp_ensemble.json" in outputs and "models/base" not in outputs


def test_default_target_needs_no_vlm(tmp_path):
    output = run_snakemake(tmp_path, "-n", "--configfile", ROOT / "config/paper.yaml")
    assert not any("vlm" in path for path in parse_planned_outputs(output))
    assert "train2014.zip" not in output
