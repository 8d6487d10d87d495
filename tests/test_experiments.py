"""The catalogs of models and reports."""

import pkgutil
import re

import pytest
import yaml

from tests.helpers import ROOT
from tests.own_dialogs import write_own_data
from vdpcr.errors import InputError
from vdpcr.experiments import GOLD_LABELS, VLM_SUFFIX, Catalog, define_reports
from vdpcr.planning.config_files import load_config, read_config_file

CONFIG_NAMES = sorted(path.stem for path in (ROOT / "config").glob("*.yaml"))


def create_catalog(config_name="config", requested=(), **overrides):
    config = load_config(ROOT, read_config_file(ROOT / f"config/{config_name}.yaml"), overrides)
    return Catalog(config, requested)


@pytest.mark.parametrize(
    ("config_name", "overrides"),
    [
        *((name, {}) for name in CONFIG_NAMES),
        ("paper", {"visdial": "v0.9"}),
        ("paper", {"history_rules": ["last"], "pcr_weights": [1e-5, 2]}),
        ("fast", {"joint_shared": {"start": "encoder", "teacher": "mb_jc"}}),
        ("config", {"extra_models": ["mb_jc_pcr0.25"], "image_ablation_models": ["mb_jc_pcr2"]}),
    ],
)
def test_referenced_models_exist(config_name, overrides):
    catalog = create_catalog(config_name, **overrides)
    names = {*catalog.main_models, *catalog.config["extra_models"]}
    for spec in catalog.models.values():
        assert spec.encoder in (*catalog.encoders, VLM_SUFFIX)
        names |= {spec.start, spec.resolver, spec.teacher, spec.test_model, *spec.members.values()}
        names |= {spec.labels} - {GOLD_LABELS}
    names |= {row.model for report in define_reports(catalog).values() for row in report.rows}
    assert names - {None} - catalog.models.keys() == set()


def test_report_builders_exist():
    for report in define_reports(create_catalog()).values():
        assert callable(pkgutil.resolve_name(f"vdpcr.reports.{report.builder}"))


def test_unknown_model_error_lists_valid_names():
    catalog = create_catalog()
    with pytest.raises(InputError, match=r"Unknown model 'mb_jcc'\. Did you mean mb_jc\?") as error:
        catalog.get_model("mb_jcc")
    listed_names = str(error.value).partition("valid names are ")[2].partition(" and,")[0]
    assert listed_names.split(", ") == [name for name in catalog.models if "_hp_" not in name]
    assert "START_hp_RULE" in str(error.value) and "crf_cap" in str(error.value)


@pytest.mark.parametrize(
    ("config_name", "name"),
    [
        ("config", "mb_jc_pcr0.10"),
        ("paper", "mb_jc_pcr0.10"),
        ("config", "mb_jc_pcr1.0"),
        # With the config's own weight, these would duplicate mb_jc and mb_jc_shared.
        ("config", "mb_jc_pcr0.3"),
        ("paper", "mb_jc_pcr0.1"),
        ("config", "mb_jc_shared_pcr0.1"),
    ],
)
def test_noncanonical_pcr_name_is_refused(config_name, name):
    with pytest.raises(InputError, match="Unknown model"):
        create_catalog(config_name, [name]).get_model(name)


def test_requested_pcr_weight_defines_model_and_finetunes():
    assert "mb_jc_pcr0.25" not in create_catalog().models
    catalog = create_catalog(requested=["results/demo/metrics/mb_jc_pcr0.25_hp_ensemble.json"])
    expected = {**catalog.get_model("mb_jc").settings, "pcr_weight": 0.25}
    assert catalog.get_model("mb_jc_pcr0.25").settings == expected
    members = catalog.get_model("mb_jc_pcr0.25_hp_ensemble").members.values()
    assert [catalog.get_model(name).start for name in members] == ["mb_jc_pcr0.25"] * 4


def list_row_models(catalog, report_name):
    return [row.model for row in define_reports(catalog)[report_name].rows]


@pytest.mark.parametrize("in_tables", [False, True])
def test_vlm_rows_follow_config(in_tables):
    catalog = create_catalog("paper", vlm={"in_tables": in_tables})
    for name, model in (
        ("table1", "vlm_jc"),
        ("table2", "vlm_zero_shot"),
        ("table5", "vlm_jc_hp_crf"),
    ):
        assert (model in list_row_models(catalog, name)) == in_tables
    assert define_reports(catalog)["vlm_ablation"].is_default == in_tables


def test_documented_variants_define_models():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/experiments.md").read_text(), re.DOTALL)
    first, last = yaml.safe_load(blocks[0]), yaml.safe_load(blocks[-1])
    catalog = create_catalog(systems=last["systems"], models=first["models"] | last["models"])
    name, source = "rates.encoder_rate-1e-05.loss-listmle", catalog.get_model("mb_jc_hp_cap")
    variant = catalog.get_model(name)
    assert variant.settings == source.settings | {"encoder_rate": 1e-5, "loss": "listmle"}
    assert (variant.start, variant.history) == ("mb_jc", "cap")
    assert catalog.get_model(variant.test_model).settings == variant.settings
    assert catalog.get_model("long_joint_hp_cap").start == "long_joint"
    assert catalog.get_model("fused_with_theirs").members["vd_bert"] == "theirs"
    rows = list_row_models(catalog, "variants")
    assert sum(row.startswith("rates.") for row in rows) == 4 and {"mb_jc", "theirs"} < set(rows)
    assert "theirs" in list_row_models(catalog, "table2")


def test_ensemble_variant_overrides_each_member():
    catalog = create_catalog(models={"long": {"from": "mb_jc_hp_ensemble", "epochs": 7}})
    members = [catalog.get_model(name) for name in catalog.get_model("long").members.values()]
    assert [(m.history, m.settings["epochs"]) for m in members] == [
        (r, 7) for r in ("crf_cap", "crf", "cap", "all")
    ]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"a": {"epochs": 1}}, "models.a: give `from"),
        ({"a": {"from": "mb_jx"}}, "Unknown model 'mb_jx'"),
        ({"a": {"from": "base", "epoch": 1}}, "base has no setting 'epoch'"),
        ({"a": {"from": "base", "grid": {"epochs": [1, 0]}}}, "models.a.epochs: 0 is less"),
        ({"a": {"from": "base", "grid": {"epochs": 1}}}, "a list of values"),
        ({"a": {"from": "base", "history": "crf"}}, "only a finetune's rule"),
        ({"a": {"from": "mb_jc", "start": "base_hp_all_trainval"}}, "trained on val"),
        ({"a": {"from": "mb_jc", "start": "vd_bert"}}, "another backbone"),
        ({"base": {"from": "base"}}, "'base' is taken"),
    ],
)
def test_bad_variant_is_refused(models, message):
    with pytest.raises(InputError, match=message):
        create_catalog(models=models)


@pytest.mark.parametrize(
    ("has_clusters", "resolver", "expected"),
    [
        (False, None, ["base", "base_hp_cap", "base_hp_all", "base_hp_ensemble"]),
        (False, "a/b", ["base", "mb_j", "mb_jc", "mb_jc_hp_crf_cap"]),
        (True, None, ["base", "m_s", "m_l", "mb_j"]),
    ],
)
def test_main_has_stages_that_own_data_supports(tmp_path, has_clusters, resolver, expected):
    write_own_data(tmp_path, has_clusters)
    dialogs = {"train": "train.jsonl", "val": "val.jsonl"}
    catalog = Catalog(
        load_config(ROOT, {"data_dir": str(tmp_path), "dialogs": dialogs, "resolver": resolver})
    )
    assert catalog.main_models[:4] == expected and catalog.config["features"] == "extract"
