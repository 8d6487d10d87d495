"""Assembling a plan, as a dictionary that JSON can hold."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from vdpcr.config import DemoConfig
from vdpcr.data.demo import write_demo
from vdpcr.experiments import Catalog
from vdpcr.io.reading import check_exists
from vdpcr.planning.config_files import load_config, read_config_file
from vdpcr.planning.jobs import JobPlanner
from vdpcr.steps.init import find_workflow_root
from vdpcr.steps.plan.disk_space import DiskEstimator, estimate_disk_space
from vdpcr.steps.plan.dry_run import Job, list_remaining_jobs
from vdpcr.steps.plan.inputs import InputFiles, list_configured_names
from vdpcr.steps.plan.pretrained_sources import PretrainedSources
from vdpcr.steps.plan.split_sizes import SplitSizes


def create_plan(target: str, config_path: Path | None, measure: bool = True) -> dict[str, Any]:
    """docs/plan.md describes the keys. Without `measure`, no model runs and `time` is None."""
    root = find_workflow_root()
    config_path = check_exists(config_path or root / "config/config.yaml")
    config = load_config(root, read_config_file(config_path))
    # The workflow refuses a missing file that has no address. With an empty one, it is planned.
    config["urls"] = dict.fromkeys(list_configured_names(config), "") | config["urls"]
    # Both take effect only if they are set before torch is imported.
    os.environ.setdefault("OMP_NUM_THREADS", str(min(config["threads"], os.cpu_count() or 1)))
    if not config["gpu"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    planner = JobPlanner(Catalog(config, [target]), root)
    files = InputFiles(planner)

    with TemporaryDirectory(prefix="vdpcr_plan_") as directory:
        scratch = Path(directory)
        jobs = list_remaining_jobs(target, config_path, planner, files.kinds, scratch)
        _generate_demo_inputs(files, jobs, scratch / "demo")
        inputs, sources = files.check(jobs), PretrainedSources(files, scratch)
        names = {name for job in jobs if (name := sources.get_fetched_name(job))}
        statuses = {name: sources.get_status(name) for name in sorted(names - {*files.relocated})}
        uncached = [name for name, status in statuses.items() if status == "not cached"]
        sizes = SplitSizes(files) if jobs else None
        estimator = DiskEstimator(planner, sources, sizes) if sizes else None
        disk = estimate_disk_space(estimator, jobs, uncached, Path(planner.paths.root))
        time, job_seconds = None, [None] * len(jobs)
        if measure and sizes:
            # This module imports torch and transformers.
            from vdpcr.steps.plan.projection import TimeProjector, project_time

            projector = TimeProjector(files, sources, sizes, jobs, scratch)
            time = project_time(projector, jobs, config["precision"])
            job_seconds = time.pop("job_seconds")
    return {
        "target": target,
        "run": planner.paths.root,
        "jobs": [asdict(job) | {"seconds": s} for job, s in zip(jobs, job_seconds, strict=True)],
        "inputs": inputs,
        "models": [{"name": name, "status": status} for name, status in statuses.items()],
        "uses_official_sizes": bool(sizes and sizes.uses_official_sizes),
        "disk": disk,
        "time": time,
    }


def _generate_demo_inputs(files: InputFiles, jobs: Sequence[Job], directory: Path) -> None:
    """Write temporary copies of what the demo's first jobs will generate."""
    raw_directory = f"{files.paths.root}/raw"
    for job in (job for job in jobs if job.rule in ("generate_demo", "generate_demo_vlm")):
        from vdpcr.steps import demo_models  # It imports transformers.

        if job.rule == "generate_demo":
            write_demo(directory, msgspec.convert(files.planner.config["demo"], DemoConfig))
            demo_models.write_demo_encoder(directory / "encoder")
        else:
            demo_models.write_demo_vlm(directory / "vlm")
        for output in job.outputs:
            files.relocated[output] = directory / Path(output).relative_to(raw_directory)
