# The config, the catalogs and the wildcards. The logic is in vdpcr/experiments and vdpcr/planning.

import inspect
import os
import re
import sys
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from snakemake.logging import logger

ROOT = Path(workflow.basedir)
ENVIRONMENT = str(ROOT / "environment.yml")

# This process and the jobs import the package from this checkout, in a conda environment too.
sys.path.insert(0, str(ROOT))
os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])))

from vdpcr.errors import InputError
from vdpcr.experiments import VLM_SUFFIX, Catalog, define_reports
from vdpcr.planning.config_files import load_config, read_config_file
from vdpcr.planning.jobs import TRAINING_PARAMS, JobPlanner
from vdpcr.planning.paths import DOWNLOADS_DIRECTORY


@contextmanager
def exit_on_input_error():
    """Snakemake would wrap the message in a traceback, or try another rule."""
    try:
        yield
    except InputError as error:
        logger.error(f"error: {error}")
        sys.exit(1)


def from_wildcards(function, **arguments):
    """An input function that passes `function` the wildcards that it has parameters for."""
    names = inspect.signature(function).parameters

    def call_function(wildcards):
        with exit_on_input_error():
            return function(**{k: v for k, v in wildcards.items() if k in names} | arguments)

    return call_function


def get_resources(memory_gb, minutes, gpu_count=0):
    """A job's resources at the paper's size. Each retry adds as much memory and time again."""
    if config["demo"]:
        memory_gb, minutes = min(memory_gb, 2), min(minutes, 30)
    return {
        "mem_mb": lambda wildcards, attempt: 1000 * memory_gb * attempt,
        "runtime": lambda wildcards, attempt: minutes * attempt,
        "gpu": gpu_count if config["gpu"] else 0,
    }


def match_any(names):
    return f"(?:{'|'.join(map(re.escape, names))})"


with exit_on_input_error():
    # A `configfile:` directive would put the demo's values under every other config.
    demo = {} if workflow.overwrite_configfiles else read_config_file(ROOT / "config/config.yaml")
    config.update(load_config(ROOT, demo, config))
    # Snakemake does not expose the targets while it parses this file.
    catalog = Catalog(config, requested=sys.argv)
    planner, reports = JobPlanner(catalog, ROOT), define_reports(catalog)
    paths = planner.paths
    # These check that the user's files exist.
    DATA_FILES, IMAGE_FILES = paths.data_files, paths.image_files
    CHECKPOINT_FILES = paths.checkpoint_files

if paths.own_files and workflow.is_main_process:
    for line in planner.list_unavailable_targets(reports.values()):
        logger.info(line)

INFERENCE_RESOURCES = get_resources(memory_gb=8, minutes=2 * 60, gpu_count=1)
MODEL_NAME = r"[\w.-]+"


pathvars:
    results=paths.root,


wildcard_constraints:
    seed=match_any(paths.seeds),
    encoder=match_any([*catalog.encoders, VLM_SUFFIX]),
    model=MODEL_NAME,
    split="[a-z_]+",
    shard=r"\d+",
    store=match_any(["", VLM_SUFFIX]),
    test="(?:_test)?",
    capped="(?:capped/)?",
