"""Running one training job of a run, for the workflow and for `vdpcr train`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import ImageStreamConfig, SpanHeadConfig
from vdpcr.io.provenance import Provenance
from vdpcr.steps.training_job import TrainingJob
from vdpcr.steps.training_stages import run_stage
from vdpcr.tracking.records import read_model_provenance
from vdpcr.tracking.source_code import SourceSnapshot
from vdpcr.tracking.trained_models import check_state_code
from vdpcr.training.distributed import launch_processes


def train_model(
    output: Path,
    inputs: Mapping[str, Sequence[Path]],
    params: Mapping[str, Any],
    config: Mapping[str, Any],
    sources: SourceSnapshot | None,
) -> None:
    """`inputs` and `params` are JobPlanner's, and `config` is the run's.

    With `sources`, `output` is in the run's `models` directory, and the job saves and resumes its
    state and writes its curves beside that.
    """
    state_directory = log_directory = None
    if sources:
        state_directory = output.parents[1] / "state" / output.name
        log_directory = output.parents[1] / "tensorboard" / output.name
        check_state_code(state_directory, sources, config["changed_code"])
    # The feature store's digest is in the file that records its check.
    hashed_inputs = [path for role, paths in inputs.items() for path in paths[role == "features" :]]
    settings = {"model": output.name, **params}
    origin = (read_model_provenance(inputs["start"][0]) or {}).get("origin")
    job = TrainingJob(
        output=output,
        inputs=inputs,
        **{key: params[key] for key in ("objective", "backbone", "scoring", "history", "settings")},
        span_head=msgspec.convert(params["span_head"], SpanHeadConfig | None),
        image_stream=msgspec.convert(params["image_stream"], ImageStreamConfig | None),
        seed=params["seed"],
        precision=params["precision"],
        data_description=describe_training_data(inputs["dialogs"], config),
        provenance=Provenance.create(settings, [settings.pop("seed")], hashed_inputs, origin),
        log_directory=log_directory,
        state_directory=state_directory,
        save_minutes=config["save_minutes"],
        activation_memory_gb=config["activation_memory_gb"],
        min_resolver_f1=config["min_resolver_f1"],
    )
    launch_processes(config["processes"], partial(run_stage, job))


def describe_training_data(dialog_sets: Sequence[Path], config: Mapping[str, Any]) -> str:
    """For a model card. Each of `dialog_sets` is a directory that is named after its split."""
    descriptions, is_demo = [], bool(config["demo"])
    for path in dialog_sets:
        split, is_vispro = path.name.removeprefix("vispro_"), path.name.startswith("vispro_")
        dataset = "VisPro 1.1" if is_vispro else f"VisDial {config['visdial']}"
        if config["dialogs"]:
            dataset = Path(config["dialogs"][split]).name + " that have clusters" * is_vispro
        dialog_count = len(TokenizedDialogs.open(path).image_ids)
        descriptions.append(
            f"{dialog_count:,} dialogs of {'the demo' if is_demo else dataset} ({split})"
        )
    text = "SYNTHETIC data. " * is_demo + f"Its last stage read {' and '.join(descriptions)}."
    if any(path.name == "val" for path in dialog_sets):
        text += " **It was trained on val, so its scores on val are not valid.**"
    return text
