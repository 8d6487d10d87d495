"""The resources that jobs request from a scheduler."""

import re

from tests.helpers import ROOT, run_snakemake


def parse_job_resources(output):
    """The rule and the resources of each job in a dry run, except the targets that have no log."""
    jobs = re.findall(r"^(?:local)?rule (\w+):\n((?: +.*\n)+)", output, re.MULTILINE)
    return [
        (rule, dict(re.findall(r"(\w+)=([^,\n]+)", job.partition("resources:")[2])))
        for rule, job in jobs
        if "log:" in job
    ]


def test_jobs_declare_resources_on_two_gpu_workstation(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    output = run_snakemake(
        tmp_path,
        *("-n", "--profile", ROOT / "workflow/profiles/workstation"),
        *("--configfile", ROOT / "config/paper.yaml"),
        *("--config", "processes=4", "features=extract", "checkpoint=null"),
    )
    jobs = parse_job_resources(output)
    assert len(dict(jobs)) > 30
    assert all(int(resources["mem_mb"]) and int(resources["runtime"]) for _, resources in jobs)
    expected = {"train_model": "2", "score_options": "1", "merge_scores": "0"}
    actual = {(rule, resources["gpu"]) for rule, resources in jobs if rule in expected}
    assert actual == set(expected.items())
    assert dict(jobs)["train_model"]["gpu_ids"] == "3 5"
