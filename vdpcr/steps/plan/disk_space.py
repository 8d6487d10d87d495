"""The disk space that a target's remaining jobs need."""

import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from vdpcr.config import ImageStreamConfig
from vdpcr.errors import InputError
from vdpcr.experiments import VLM_SUFFIX, ModelSpec
from vdpcr.planning.jobs import JobPlanner
from vdpcr.steps.plan.dry_run import Job
from vdpcr.steps.plan.pretrained_sources import PretrainedSources
from vdpcr.steps.plan.split_sizes import SplitSizes

_VALUE_BYTES = 4
# VisDial's train file is 430 MB unzipped. No size is documented for the other downloads.
_DOWNLOAD_BYTES = {"visdial_1.0_train.zip": 430 * 10**6}
# The weights, AdamW's two moments and the best weights. The old file stays until the new is whole.
_STATE_COPY_COUNT = 2 * 4
_CATEGORIES = ("downloads", "feature stores", "models", "dialogs and scores", "temporary")


class DiskEstimator:
    def __init__(self, planner: JobPlanner, sources: PretrainedSources, sizes: SplitSizes) -> None:
        self._planner, self._sources, self._sizes = planner, sources, sizes
        self._count_pretrained = cache(sources.count_parameters)
        self._model_bytes: dict[str, int] = {}

    def list_items(self, job: Job) -> Iterator[tuple[str, int | None]]:
        """Each category that `job` adds to, with the bytes; None if they are unknown."""
        wildcards, sizes, catalog = job.wildcards, self._sizes, self._planner.catalog
        match job.rule:
            case "download_file" if self._planner.config["urls"][wildcards["name"]]:
                yield "downloads", _DOWNLOAD_BYTES.get(wildcards["name"])
            case "fetch_encoder" | "fetch_vlm" | "fetch_detector":
                name = str(self._sources.get_fetched_name(job))
                part = "text_config" if job.rule == "fetch_vlm" else None
                yield "models", _VALUE_BYTES * self._count_pretrained(name, part)
            case "import_features":
                image_bytes = self._sources.get_feature_shape("").byte_count
                yield "feature stores", sizes.source_dialog_count * image_bytes
            case "merge_features":
                image_count = sizes.count_images(wildcards["store"], bool(wildcards["test"]))
                image_bytes = self._sources.get_feature_shape(wildcards["store"]).byte_count
                yield "feature stores", image_count * image_bytes
                yield "temporary", image_count * image_bytes  # The shards, until they are merged.
            case "fetch_resolver":
                yield "models", self._compute_model_bytes(catalog.get_model("resolver"))
            case "train_model" | "convert_checkpoint":
                spec = catalog.get_model(wildcards["model"])
                yield "models", (byte_count := self._compute_model_bytes(spec))
                if spec.needs_resolver and spec.resolver in catalog.models:  # It keeps a copy.
                    yield "models", self._compute_model_bytes(catalog.get_model(spec.resolver))
                if job.rule == "train_model":
                    yield "temporary", _STATE_COPY_COUNT * byte_count
            case "import_visdial" | "tokenize_split" | "score_options":
                size = sizes.get(wildcards["split"].removesuffix("_swapped"))
                value_count = (
                    size.round_count * size.option_count // int(wildcards.get("shards", 1))
                )
                yield "dialogs and scores", _VALUE_BYTES * value_count

    def compute_download_bytes(self, name: str) -> int:
        """Of a Hugging Face model's weights."""
        dtype = self._sources.load_config(name).dtype
        return self._count_pretrained(name, None) * getattr(dtype, "itemsize", _VALUE_BYTES)

    def _compute_model_bytes(self, spec: ModelSpec) -> int:
        if spec.name not in self._model_bytes:
            self._model_bytes[spec.name] = _VALUE_BYTES * self._count_parameters(spec)
        return self._model_bytes[spec.name]

    def _count_parameters(self, spec: ModelSpec) -> int:
        """Of a model of this architecture, whose weights are never allocated."""
        name = self._sources.get_encoder_name(spec.encoder)
        if spec.encoder == VLM_SUFFIX:
            return self._count_pretrained(name, "text_config")
        # These import torch.
        from vdpcr.batching.tokenizer import BERT_REQUIRED_TOKENS, DialogTokenizer
        from vdpcr.models.backbones import BACKBONES
        from vdpcr.models.config import CoreferenceConfig, ModelConfig
        from vdpcr.models.model import create_empty_model

        source = self._sources.load_config(name)
        required = [field.name for field in msgspec.structs.fields(ModelConfig) if field.required]
        if not all(hasattr(source, key) for key in required):
            raise InputError(f"{name}: unsupported encoder (model_type {source.model_type!r}).")
        config = ModelConfig(**{key: getattr(source, key) for key in required})
        run_config = self._planner.config
        # A FeatureShape has the two attributes of a store that `adapt_config` reads.
        shape: Any = self._sources.get_feature_shape(spec.store) if spec.reads_images else None
        image_stream = msgspec.convert(run_config["image_stream"], ImageStreamConfig)
        config = BACKBONES[spec.backbone].adapt_config(config, shape, image_stream)
        if span_head := spec.span_head:
            heads = [(0, 0)] * (run_config["heads"]["top_k"] or 0) * bool(spec.head_source)
            coreference = CoreferenceConfig(span_head["hidden"], span_head["feature_size"], heads)
            config = msgspec.structs.replace(config, coreference_config=coreference)
        config = msgspec.structs.replace(config, backbone=spec.backbone)
        model = create_empty_model(config, DialogTokenizer.from_wordpieces([*BERT_REQUIRED_TOKENS]))
        return sum(parameter.numel() for parameter in model.parameters())


def estimate_disk_space(
    estimator: DiskEstimator | None, jobs: Sequence[Job], uncached_models: Sequence[str], root: Path
) -> dict[str, Any]:
    """In bytes. `root` is the run's directory, and `estimator` is None only without jobs."""
    totals, unknown = dict.fromkeys(_CATEGORIES, 0), []
    if estimator:
        for job in jobs:
            try:
                items = list(estimator.list_items(job))
            except InputError:
                items = [("", None)]
            for category, byte_count in items:
                if byte_count is None:
                    unknown.append(job.wildcards.get("name", job.outputs[0]))
                elif category == "temporary":  # One job runs at a time.
                    totals[category] = max(totals[category], byte_count)
                else:
                    totals[category] += byte_count
        for name in uncached_models:
            try:
                totals["downloads"] += estimator.compute_download_bytes(name)
            except InputError:
                unknown.append(name)
    existing = next(path for path in (root, *root.parents) if path.exists())
    return {
        "bytes": totals,
        "total_bytes": sum(totals.values()),
        "free_bytes": shutil.disk_usage(existing).free,
        "unknown": unknown,
    }
