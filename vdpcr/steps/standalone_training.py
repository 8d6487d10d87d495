"""`vdpcr train`: one training job of a run, in this process and without Snakemake."""

import logging
import os
import shlex
from pathlib import Path

from vdpcr.errors import InputError
from vdpcr.experiments import Catalog
from vdpcr.io.overwrites import check_output_model
from vdpcr.io.reading import check_exists
from vdpcr.planning.config_files import load_config, read_config_file
from vdpcr.planning.jobs import JobPlanner
from vdpcr.steps.gpus import check_gpus_usable
from vdpcr.steps.init import find_workflow_root
from vdpcr.tracking.records import TRAINING_RULE, JobRecord
from vdpcr.tracking.source_code import SourceSnapshot


def train_standalone(
    name: str, config_path: Path | None, seed: int | None, output: Path | None, force: bool
) -> Path:
    """Train from the run's stored results, and return the model's directory.

    Without `output`, the model takes its path in the run, with a record, so Snakemake accepts it.
    """
    root = find_workflow_root()
    layer = read_config_file(check_exists(config_path or root / "config/config.yaml"))
    config = load_config(root, layer)
    planner = JobPlanner(Catalog(config, [name]), root)
    seed_directories = {value: directory for directory, value in planner.paths.seeds.items()}
    if seed is not None and seed not in seed_directories:
        raise InputError(f"--seed {seed} is not one of the config's `seeds`, {config['seeds']}.")
    seed_directory = "" if seed is None else seed_directories[seed]

    params = planner.get_training_params(name, seed_directory)
    inputs = {
        role: [Path(path) for path in ([paths] if isinstance(paths, str) else paths)]
        for role, paths in planner.get_training_inputs(name, seed_directory).items()
    }
    input_paths = [path for paths in inputs.values() for path in paths]
    if missing := list(dict.fromkeys(str(path) for path in input_paths if not path.exists())):
        options = ["--configfile", str(config_path)] if config_path else []
        command = shlex.join(["snakemake", "--cores", "all", *options, "--", *missing])
        raise InputError(f"{name} has {len(missing)} missing inputs. Build them with:\n{command}")
    directory = output or Path(planner.paths.get_model(name, seed_directory))
    check_output_model(directory, input_paths, force)

    # Both take effect only if they are set before torch is imported.
    os.environ.setdefault("OMP_NUM_THREADS", str(min(config["threads"], os.cpu_count() or 1)))
    if not config["gpu"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    check_gpus_usable(config["processes"] * config["gpu"])
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("vdpcr").setLevel(logging.INFO)
    sources = None if output else SourceSnapshot(root / "workflow/scripts")
    record = JobRecord.create(TRAINING_RULE, [str(directory)], params, map(str, input_paths))
    from vdpcr.steps.train import train_model

    train_model(directory, inputs, params, config, sources)
    if sources:
        record.complete(sources.hash_imported_files())
    return directory
