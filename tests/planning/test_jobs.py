"""The inputs of jobs, without Snakemake."""

import pytest

from tests.helpers import ROOT
from vdpcr.errors import InputError
from vdpcr.experiments import Catalog, define_reports
from vdpcr.planning.config_files import load_config, read_config_file
from vdpcr.planning.jobs import JobPlanner


def create_planner(config_name, workflow_root=ROOT, **overrides):
    config = load_config(ROOT, read_config_file(ROOT / f"config/{config_name}.yaml"), overrides)
    return JobPlanner(Catalog(config), workflow_root)


def test_model_trained_on_val_cannot_be_scored_on_val():
    planner = create_planner("config")
    assert planner.get_scoring_inputs("mb_jc_hp_cap", "val", "")
    with pytest.raises(InputError, match="trained on val"):
        planner.get_scoring_inputs("mb_jc_hp_cap_trainval", "val", "")


def test_released_base_checkpoint_is_refused_on_visdial_0_9():
    assert create_planner("paper").get_checkpoint_inputs("base")
    with pytest.raises(InputError, match=r"contains v0\.9 val"):
        create_planner("paper", visdial="v0.9").get_checkpoint_inputs("base")


def test_report_inputs_do_not_depend_on_published_values(tmp_path):
    planner, planner_without_csv = create_planner("paper"), create_planner("paper", tmp_path)
    reports = define_reports(planner.catalog)
    assert planner.get_report_inputs(reports["table2"])["published"]
    for report in reports.values():
        expected = {**planner.get_report_inputs(report), "published": []}
        assert planner_without_csv.get_report_inputs(report) == expected
