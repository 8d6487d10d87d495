"""Temporary inputs from which the product's own code builds a model of a run's real size."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import ImageStreamConfig, SpanHeadConfig
from vdpcr.data.heads import SelectedHeads
from vdpcr.data.mentions import write_clusters
from vdpcr.data.vispro import write_documents
from vdpcr.experiments import VLM_SUFFIX, ModelSpec
from vdpcr.features.extractors import PUBLISHED
from vdpcr.features.store import Regions, write_store
from vdpcr.io.reading import read_json
from vdpcr.io.writing import write_json
from vdpcr.steps.plan.inputs import InputFiles
from vdpcr.steps.plan.pretrained_sources import PretrainedSources
from vdpcr.steps.plan.sample import create_clusters, create_sample
from vdpcr.steps.plan.split_sizes import create_empty_document
from vdpcr.steps.pretrained import fetch_encoder, fetch_vlm
from vdpcr.steps.training_job import TrainingJob


class StandIns:
    def __init__(
        self, files: InputFiles, sources: PretrainedSources, stale: set[str], scratch: Path
    ) -> None:
        """`stale` has the outputs of the remaining jobs, whose stored copies are not used."""
        self._planner, self._sources, self._stale = files.planner, sources, stale
        self._directory = scratch / "stand_ins"
        source = files.read(files.paths.get_visdial_files("train")["dialogs"])
        self.is_generated = not (source and len(source.answered_round_indices))
        self.dialogs = create_sample(None if self.is_generated else source)
        self.clusters = create_clusters(self.dialogs)
        write_clusters(self._directory / "labels.parquet", self.clusters)
        documents = [create_empty_document(image_id, "val") for image_id in self.clusters]
        write_documents(self._directory / "documents.parquet", documents)
        self._get_encoder, self._get_tokens = cache(self._store_encoder), cache(self._store_tokens)
        self._get_features = cache(self._store_features)

    def get_start(self, spec: ModelSpec) -> Path:
        """A given model that `spec` descends from, if the run has it, and otherwise its encoder."""
        while spec.start:
            spec = self._planner.catalog.get_model(spec.start)
        path = self._planner.paths.get_model(spec.name, "")
        if spec.objective in ("checkpoint", "stored") and self._is_stored(path):
            return Path(path)
        return self._get_encoder(spec.encoder)

    def create_job(self, spec: ModelSpec) -> TrainingJob:
        """It has the whole history: other rules change only the token count."""
        config, start = self._planner.config, self.get_start(spec)
        tokens, model_config = self._get_tokens(start), read_json(start / "config.json", dict)
        inputs = {
            "start": [start],
            **{role: [tokens] for role in ("dialogs", "tuning", "vispro_val")},
            "labels": [self._directory / "labels.parquet"],
            "vispro_val_documents": [self._directory / "documents.parquet"],
        }
        if spec.reads_images:
            extractor = model_config.get("extractor", PUBLISHED)
            inputs["features"] = [self._get_features(spec.store, extractor)]
        if spec.head_source and (head_count := config["heads"]["top_k"]):
            # The last heads, so that no layer is skipped.
            shape = model_config["num_hidden_layers"], model_config["num_attention_heads"]
            heads = [divmod(index, shape[1]) for index in range(shape[0] * shape[1])][-head_count:]
            write_json(path := self._directory / "heads.json", SelectedHeads(heads, []))
            inputs["heads"] = [path]
        span_head = config["span_head"] if spec.objective == "stored" else spec.span_head
        return TrainingJob(
            output=self._directory / spec.name,
            inputs=inputs,
            objective=spec.objective,
            settings=spec.settings,
            backbone=spec.backbone,
            scoring=spec.scoring,  # type: ignore[arg-type]
            span_head=msgspec.convert(span_head, SpanHeadConfig | None),
            image_stream=msgspec.convert(config["image_stream"], ImageStreamConfig),
            precision=config["precision"],
        )

    def _is_stored(self, path: str) -> bool:
        return path not in self._stale and Path(path, "model.safetensors").exists()

    def _store_encoder(self, encoder: str) -> Path:
        if self._is_stored(path := self._planner.paths.get_encoder(encoder)):
            return Path(path)
        source = str(self._sources.locate_weights(self._sources.get_encoder_name(encoder)))
        output = self._directory / f"encoder{encoder}"
        if encoder == VLM_SUFFIX:
            fetch_vlm(source, output, "")
        else:
            fetch_encoder(source, output)
        return output

    def _store_tokens(self, model: Path) -> Path:
        output = self._directory / "tokens" / model.name
        TokenizedDialogs.tokenize(self.dialogs, DialogTokenizer.load(model)).save(output)
        return output

    def _store_features(self, store: str, extractor: str) -> Path:
        """Random regions of the run's shape, for each dialog of the sample."""
        shape, rng = self._sources.get_feature_shape(store), np.random.default_rng(0)
        count, dtype = shape.region_count, f"f{shape.value_bytes}"
        boxes = np.sort(rng.random((count, 4), np.float32)) * 100
        class_probs = (
            rng.dirichlet(np.ones(shape.class_count), count) if shape.class_count else None
        )

        def create_regions(image_id: int) -> Regions:
            features = rng.random((count, shape.feature_size), np.float32).astype(dtype)
            return Regions(image_id, features, boxes, (100, 100), class_probs)

        path = self._directory / f"regions{store}.{extractor.rpartition('@')[2]}.h5"
        write_store(path, (("the sample", create_regions(i)) for i in self.clusters), extractor)
        return path
