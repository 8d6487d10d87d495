"""Each remaining job's time: measured rates, scaled by the job's own counts."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from vdpcr.config import Precision
from vdpcr.data.mentions import PRONOUN_PATTERN
from vdpcr.errors import InputError
from vdpcr.experiments import VLM_SUFFIX, ModelSpec
from vdpcr.features.image_files import ImageFile
from vdpcr.history_rules import HistoryRule, RuleReference
from vdpcr.runtime import get_default_device, resolve_dtype
from vdpcr.steps.plan import measurement
from vdpcr.steps.plan.dry_run import Job
from vdpcr.steps.plan.inputs import InputFiles
from vdpcr.steps.plan.measurement import Rate
from vdpcr.steps.plan.pretrained_sources import PretrainedSources
from vdpcr.steps.plan.split_sizes import SplitSizes
from vdpcr.steps.plan.stand_ins import StandIns

_STARTUP_STATEMENTS = {
    "light": "import vdpcr.steps.prepare, vdpcr.steps.evaluate",
    "report": "import vdpcr.steps.report, vdpcr.reports.comparisons",
    "inference": "import vdpcr.steps.predict",
    "training": "import torch, vdpcr.steps.train; torch.optim.AdamW([torch.zeros(1)])",
    "transformers": "import transformers, vdpcr.steps.extract; transformers.BertModel",
}
_INFERENCE_GROUPS = {
    "score_options": "scoring",
    "label_shard": "labeling",
    "find_coreferent_rounds": "labeling",
    "resolve_vispro": "labeling",
    "select_heads": "head selection",
    "record_attention": "head selection",
}
_SCALE_FIT_ROUND_COUNT = 20
# The forward pass is about a third of a training step.
_RECOMPUTATION_FRACTION = 1 / 3


class TimeProjector:
    def __init__(
        self,
        files: InputFiles,
        sources: PretrainedSources,
        sizes: SplitSizes,
        jobs: Sequence[Job],
        scratch: Path,
    ) -> None:
        self._files, self._sources, self._sizes, self._scratch = files, sources, sizes, scratch
        self._planner, self._catalog = files.planner, files.planner.catalog
        self._stale = {output for job in jobs for output in job.outputs}
        self.stand_ins = StandIns(files, sources, self._stale, scratch)
        self._measurements: dict[tuple[Any, ...], Any] = {}

    def get_group(self, job: Job) -> str:
        if job.rule == "train_model":
            return f"training: {self._catalog.get_model(job.wildcards['model']).objective}"
        if job.rule == "extract_shard":
            return "extraction"
        return _INFERENCE_GROUPS.get(job.rule, "other")

    def project_seconds(self, job: Job) -> float:
        """Raises InputError if a measurement that the job needs is impossible."""
        if job.rule == "download_file":
            raise InputError("Downloads depend on the network.")
        if job.rule == "train_model":
            spec = self._catalog.get_model(job.wildcards["model"])
            seconds, kind = self._project_training(spec), "training"
        elif job.rule in _INFERENCE_GROUPS:
            spec = self._get_inference_model(job)
            seconds, kind = self._project_inference(job, spec), "inference"
        elif job.rule == "extract_shard":
            return self._project_extraction(job) + self._get_startup_seconds("transformers")
        elif job.rule.startswith(("fetch_", "generate_", "convert_")):
            return self._get_startup_seconds("transformers")
        else:
            is_report = job.outputs[-1].endswith(".provenance.json")
            return self._get_startup_seconds("report" if is_report else "light")
        kind = "transformers" if spec.encoder == VLM_SUFFIX else kind
        return seconds + self._get_startup_seconds(kind)

    def _project_training(self, spec: ModelSpec) -> float:
        settings, rate = spec.settings, self._get_rate(spec, "train")
        splits = [self._sizes.get(split, spec.encoder) for split in spec.train_splits]
        example_count = self._sizes.count_dialogs(spec.train_splits, spec.encoder)
        tokens = rate.counter.count_per_example(spec, splits[0].option_count, _load_rule(spec))
        if spec.objective == "dense":
            example_count = sum(split.dense_round_count for split in splits)
            if not rate.counter.template.shares_context:
                tokens += _RECOMPUTATION_FRACTION * max(0, tokens - rate.max_batch_tokens)
        epoch_seconds = example_count * tokens * rate.seconds_per_token
        step_count = math.ceil(example_count / settings["batch_size"])
        epoch_seconds += step_count * rate.optimizer_seconds
        if spec.teacher:
            teacher, option_count = self._catalog.get_model(spec.teacher), settings["wrong_answers"]
            epoch_seconds += self._project_scoring(teacher, example_count, 1 + option_count, False)
        validation_count = min(settings["validations"], step_count * settings["epochs"])
        seconds = rate.setup_seconds + settings["epochs"] * epoch_seconds

        tuning, vispro_val = self._sizes.get("tuning"), self._sizes.get("vispro_val")
        if spec.span_head:
            pass_count = spec.span_head["tune_threshold"] + validation_count * (not spec.can_rank)
            seconds += self._project_resolving(spec, pass_count * vispro_val.dialog_count)
        if spec.objective == "dense":
            round_count = validation_count * tuning.dense_round_count * bool(spec.tuning_split)
            seconds += self._project_scoring(spec, round_count, tuning.option_count, False)
            round_count = min(example_count, _SCALE_FIT_ROUND_COUNT) * settings["fit_scale"]
            option_count = settings["list_size"] or tuning.option_count
            seconds += self._project_scoring(spec, round_count, option_count, False)
        elif spec.can_rank:
            round_count = validation_count * min(settings["validation_rounds"], tuning.round_count)
            seconds += self._project_scoring(spec, round_count, tuning.option_count, False)
        return seconds

    def _get_inference_model(self, job: Job) -> ModelSpec:
        wildcards, planner = job.wildcards, self._planner
        if "model" in wildcards:
            return self._catalog.get_model(wildcards["model"])
        if "resolver" in wildcards:
            inputs = planner.get_coreferent_round_inputs(wildcards["resolver"], "", "val")
        else:
            inputs = planner.get_head_selection_inputs(wildcards.get("store", ""), "")
        return self._catalog.get_model(Path(str(inputs["model"])).name)

    def _project_inference(self, job: Job, spec: ModelSpec) -> float:
        wildcards, gold = job.wildcards, self._sizes.get("vispro_train", spec.encoder)
        split = wildcards.get("split", "vispro_test").removesuffix("_swapped")
        size, shard_count = self._sizes.get(split, spec.encoder), int(wildcards.get("shards", 1))
        if job.rule == "score_options":
            is_all = self._planner.get_scored_rounds(spec.name, split) == "all"
            round_count = (size.round_count if is_all else size.dense_round_count) / shard_count
            is_whole_dialog = is_all and split != "test"
            seconds = self._project_scoring(spec, round_count, size.option_count, is_whole_dialog)
            return seconds + self._get_rate(spec, "score").setup_seconds
        if job.rule in ("select_heads", "record_attention"):
            dialog_count = gold.dialog_count if job.rule == "select_heads" else 1
            return self._project_resolving(spec, dialog_count, "select_heads")
        if job.rule == "find_coreferent_rounds":
            round_count = (
                size.round_count if wildcards["rounds"] == "all" else size.dense_round_count
            )
            # A question with a pronoun is resolved with its history: half a dialog on average.
            return self._project_resolving(spec, round_count * self._get_pronoun_fraction() / 2)
        unlabeled = size.image_ids - gold.image_ids if job.rule == "label_shard" else size.image_ids
        return self._project_resolving(spec, len(unlabeled) / shard_count)

    def _project_scoring(
        self, spec: ModelSpec, round_count: float, option_count: int, is_whole_dialog: bool
    ) -> float:
        if not round_count:
            return 0
        rate = self._get_rate(spec, "score")
        tokens = rate.counter.count_per_round(option_count, _load_rule(spec), is_whole_dialog)
        return round_count * tokens * rate.seconds_per_token

    def _project_resolving(self, spec: ModelSpec, count: float, task: str = "resolve") -> float:
        """For `count` whole dialogs."""
        if not count:
            return 0
        rate = self._get_rate(spec, task)
        return rate.setup_seconds + count * rate.counter.count_per_dialog() * rate.seconds_per_token

    def _project_extraction(self, job: Job) -> float:
        store, files = job.wildcards["store"], self._files

        def measure_image_seconds() -> float:
            stored = f"{files.paths.root}/models/detector{store}"
            source = Path(stored)
            if stored in self._stale:
                source = self._sources.locate_weights(self._planner.get_image_encoder(store))
            listings = (files.read(path, "images") for path in files.paths.list_image_sources())
            images: list[ImageFile] = next(filter(None, listings), [])
            precision = self._planner.config["precision"]
            return measurement.measure_extraction(source, images, precision, self._scratch)

        image_count = self._sizes.count_images(store, bool(job.wildcards["test"]))
        image_seconds = self._measure_once(("extract", store), measure_image_seconds)
        return image_count / int(job.wildcards["shards"]) * image_seconds

    def _get_pronoun_fraction(self) -> float:
        dialogs = self.stand_ins.dialogs
        questions = [q for i in dialogs.dialog_indices for q in dialogs.get_utterances(i)[1::2]]
        return sum(bool(PRONOUN_PATTERN.search(text)) for text in questions) / len(questions)

    def _get_rate(self, spec: ModelSpec, task: str) -> Rate:
        """Models of one architecture share a measurement. `task` is `train` or one of inference."""

        def measure_rate() -> Rate:
            job = self.stand_ins.create_job(spec)
            if task != "train":
                return measurement.measure_inference(job, task)
            return measurement.measure_training(job, self._planner.config["activation_memory_gb"])

        details = {
            "train": (
                spec.objective,
                spec.scoring,
                spec.can_resolve,
                spec.settings.get("lora_rank"),
            ),
            "score": (spec.scoring,),
        }
        key = (task, spec.encoder, spec.backbone, spec.reads_images, details.get(task))
        return self._measure_once(key, measure_rate)

    def _get_startup_seconds(self, kind: str) -> float:
        statement = _STARTUP_STATEMENTS[kind]
        return self._measure_once((statement,), lambda: measurement.measure_startup(statement))

    def _measure_once[T](self, key: tuple[Any, ...], measure: Callable[[], T]) -> T:
        if key not in self._measurements:
            try:
                self._measurements[key] = measure()
            except (InputError, torch.OutOfMemoryError) as error:
                self._measurements[key] = str(error)
        if isinstance(result := self._measurements[key], str):
            raise InputError(result)
        return result


def project_time(
    projector: TimeProjector, jobs: Sequence[Job], precision: Precision
) -> dict[str, Any]:
    """`job_seconds` follows `jobs`, and has None for each that could not be measured."""
    groups: dict[str, dict[str, Any]] = {}
    unmeasured: dict[str, int] = {}
    job_seconds: list[float | None] = []
    for job in jobs:
        try:
            seconds = float(projector.project_seconds(job))
        except InputError as error:
            unmeasured[str(error)] = unmeasured.get(str(error), 0) + 1
            job_seconds.append(None)
            continue
        job_seconds.append(seconds)
        group = groups.setdefault(projector.get_group(job), {"job_count": 0, "seconds": 0})
        group["job_count"] += 1
        group["seconds"] += seconds
    device = get_default_device()
    is_gpu = device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(device) if is_gpu else "CPU",
        "threads": torch.get_num_threads(),
        "dtype": str(resolve_dtype(precision, device)).removeprefix("torch."),
        "dialogs": "generated" if projector.stand_ins.is_generated else "the run's",
        "groups": dict(sorted(groups.items(), key=lambda item: -item[1]["seconds"])),
        "total_seconds": sum(filter(None, job_seconds)),
        "unmeasured": [{"reason": key, "job_count": count} for key, count in unmeasured.items()],
        "job_seconds": job_seconds,
    }


def _load_rule(spec: ModelSpec) -> HistoryRule:
    path = Path(spec.history_file) if spec.history_file else None
    return RuleReference(spec.history, path).load_rule()
