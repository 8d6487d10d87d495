"""Running a stored model over dialogs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.storage import RESOLVER_DIRECTORY, load_model, locate_model
from vdpcr.config import HeadSelectionConfig, Precision
from vdpcr.data import vispro
from vdpcr.data.coreferent_rounds import (
    CoreferentRounds,
    read_coreferent_rounds,
    write_coreferent_rounds,
)
from vdpcr.data.dialog_files import read_dialogs
from vdpcr.data.dialogs import Dialogs, RoundKey
from vdpcr.data.heads import SelectedHeads
from vdpcr.data.json_lines_dialogs import is_json_lines_file
from vdpcr.data.mentions import StoredClusters, write_clusters
from vdpcr.data.scores import write_ranks
from vdpcr.errors import InputError
from vdpcr.features.extractors import get_encoder_name
from vdpcr.features.image_files import list_image_paths
from vdpcr.features.store import FeatureStore
from vdpcr.features.swapped_images import SwappedImageStore
from vdpcr.history_rules import HISTORY_RULES, HistoryRule, uses_coreference
from vdpcr.inference.generate import generate_answers
from vdpcr.inference.head_selection import (
    compute_example_attention,
    compute_head_margins,
    select_heads,
)
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import find_coreferent_rounds, resolve_dialogs
from vdpcr.io.overwrites import check_output_file, list_model_paths
from vdpcr.io.writing import write_json, write_json_lines
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.runtime import configure_malloc, get_default_device


@dataclass(frozen=True)
class Predictor:
    """A model's directory or Hub id, with the features and the precision to run it with."""

    model_name: Path
    features: Path | None = None
    precision: Precision = "auto"
    resolver_name: Path | None = None
    images: Sequence[Path] = ()
    """Directories or zips of photographs, in place of `features`."""
    detector: str | None = None
    """Where the model's image encoder is, if it has moved."""
    history_rule: HistoryRule | None = None
    """For a model that was trained with a user's rule."""
    device: torch.device = field(default_factory=get_default_device)

    def __post_init__(self) -> None:
        if self.features and self.images:
            raise InputError("--features and --images exclude each other. Give one of them.")

    @cached_property
    def model_directory(self) -> Path:
        return locate_model(self.model_name)

    @cached_property
    def model(self) -> Model:
        model = load_model(self.model_directory, self.model_name.as_posix())
        if self.history_rule and model.config.history in HISTORY_RULES:
            raise InputError(
                f"{self.model_name}: it was trained with the built-in history rule "
                f"{model.config.history}, so it takes no other."
            )
        model.custom_history_rule = self.history_rule
        model = optimize_for_inference(model, self.precision, self.device)
        configure_malloc(model.device)
        return model

    @cached_property
    def resolver(self) -> Model | None:
        """The one named, else the one in the model's directory, else the model's span head."""
        bundled = self.model_directory / RESOLVER_DIRECTORY
        if self.resolver_name or bundled.is_dir():
            return replace(self, model_name=self.resolver_name or bundled, history_rule=None).model
        return self.model if self.model.config.coreference_config else None

    def get_resolver(self) -> Model:
        if self.resolver is None:
            raise InputError(
                f"{self.model_name}: it has no span head and no resolver. "
                "Name a resolver, such as the run's m_l (--resolver)."
            )
        return self.resolver

    def list_ranking_models(self) -> list[Model]:
        """The model and, if its history rule needs one, its resolver."""
        needs_resolver = uses_coreference(self.model.history_rule)
        return [self.model, self.get_resolver()] if needs_resolver else [self.model]

    @cached_property
    def store(self) -> FeatureStore | None:
        return FeatureStore(self.features) if self.features else None

    @contextmanager
    def open_features(
        self, dialogs: Dialogs, models: Sequence[Model]
    ) -> Iterator[FeatureStore | None]:
        """The feature store or, with `images`, a temporary one of these dialogs' images."""
        extractors = [model.config.extractor for model in models if model.config.feature_size]
        # A JSON Lines file names its own photographs.
        sources = (
            [Path(dialogs.source)] if dialogs.has_own_ids and not self.features else self.images
        )
        if extractors and not (self.features or sources):
            raise InputError("This model reads images. Give --features or --images.")
        if not (sources and extractors):
            yield self.store
            return
        from vdpcr.steps import extract  # It imports transformers.

        files = extract.select_images(sources, dialogs.image_ids.tolist())
        encoder = extract.load_matching_encoder(
            extractors[0], self.detector, self.precision, self.device
        )
        with TemporaryDirectory() as directory:
            extract.extract_images(files, path := Path(directory) / "regions.h5", encoder)
            yield FeatureStore(path)

    def find_coreferent_rounds(
        self, dialogs: Dialogs, keys: list[RoundKey], store: FeatureStore | None
    ) -> CoreferentRounds:
        """For these questions, if the model's history rule needs them."""
        if not uses_coreference(self.model.history_rule):
            return {}
        resolver = self.get_resolver()
        tokenized = TokenizedDialogs.tokenize(dialogs, resolver.tokenizer)
        return find_coreferent_rounds(resolver, tokenized, store, keys)

    # Users' files

    def rank_file(self, path: Path, output: Path) -> None:
        """A dialog file to an EvalAI file."""
        check_output_file(output, self._list_inputs(path))
        dialogs = read_dialogs(path)
        tokenized = TokenizedDialogs.tokenize(dialogs, self.model.tokenizer)
        with self.open_features(dialogs, self.list_ranking_models()) as store:
            rounds = self.find_coreferent_rounds(dialogs, list(dialogs.round_indices), store)
            scores = score_rounds(self.model, tokenized, store, rounds)
        write_ranks(output, scores.compute_ranks(tokenized), dialogs)

    def generate_file(self, path: Path, output: Path, beam_count: int = 1) -> None:
        """A dialog file to an answer for each of its questions."""
        check_output_file(output, self._list_inputs(path))
        dialogs = read_dialogs(path)
        keys = [
            (image_id, round_id + 1)
            for image_id in dialogs.image_ids.tolist()
            for round_id in range(len(dialogs.get_utterance_indices(image_id)) // 2)
        ]
        tokenized = TokenizedDialogs.tokenize(dialogs, self.model.tokenizer)
        with self.open_features(dialogs, self.list_ranking_models()) as store:
            rounds = self.find_coreferent_rounds(dialogs, keys, store)
            answers = generate_answers(self.model, tokenized, keys, store, rounds, beam_count)
        records = [
            dialogs.describe_round(key) | {"answer": answer}
            for key, answer in zip(keys, answers, strict=True)
        ]
        write_json(output, records)

    def resolve_file(self, path: Path, output: Path) -> None:
        """A VisPro file, as published or as the pipeline stores it, to clusters of word spans."""
        check_output_file(output, self._list_inputs(path, has_dialogs=False))
        documents = (
            vispro.read_documents(path)
            if path.suffix == ".parquet"
            else vispro.read_vispro(path, require_labels=False)
        )
        dialogs = vispro.convert_to_dialogs(documents, str(path))
        tokenized = TokenizedDialogs.tokenize(dialogs, self.model.tokenizer)
        with self.open_features(dialogs, [self.model]) as store:
            clusters = resolve_dialogs(self.model, tokenized, store)
        predictions = [
            vispro.Prediction(
                document.doc_key, document.to_word_clusters(clusters[document.image_id])
            )
            for document in documents
        ]
        write_json_lines(output, predictions)

    def _list_inputs(self, dialogs_path: Path, has_dialogs: bool = True) -> Iterator[Path | None]:
        """Every file or directory that a command on `dialogs_path` may read.

        Without `has_dialogs` it is a VisPro file.
        """
        yield from (dialogs_path, self.features, *list_model_paths(self.model_directory))
        if self.resolver_name:
            yield from list_model_paths(locate_model(self.resolver_name))
        names_images = (
            has_dialogs and is_json_lines_file(dialogs_path) and self.model.config.feature_size
        )
        if sources := [dialogs_path] if names_images and not self.features else self.images:
            yield from list_image_paths(sources)
            configs = (model.config for model in (self.model, self.resolver) if model)
            encoders = [self.detector, *(get_encoder_name(config.extractor) for config in configs)]
            yield from map(Path, filter(None, encoders))

    # The workflow's tokenized splits

    def _open_split(self, split: Path) -> TokenizedDialogs:
        """A resolver from another run may have another tokenizer."""
        dialogs, tokenizer = TokenizedDialogs.open(split), self.model.tokenizer
        is_tokenized = dialogs.fingerprint == tokenizer.fingerprint
        return dialogs if is_tokenized else TokenizedDialogs.tokenize(dialogs, tokenizer)

    def write_labels(
        self, split: Path, gold_labels: Path, shard_index: int, shard_count: int, output: Path
    ) -> None:
        """Resolve one shard of the dialogs that have no gold labels."""
        dialogs = self._open_split(split)
        unlabeled = np.setdiff1d(dialogs.image_ids, list(StoredClusters(gold_labels)))
        image_ids = unlabeled[shard_index::shard_count].tolist()
        write_clusters(output, resolve_dialogs(self.model, dialogs, self.store, image_ids))

    def write_selected_heads(
        self, split: Path, labels: Path, config: HeadSelectionConfig, output: Path
    ) -> None:
        dialogs, clusters = TokenizedDialogs.open(split), StoredClusters(labels)
        margins = compute_head_margins(self.model, dialogs, clusters, self.store)
        write_json(output, SelectedHeads(select_heads(margins, config), margins.tolist()))

    def write_example_attention(self, split: Path, labels: Path, output: Path) -> None:
        dialogs, clusters = TokenizedDialogs.open(split), StoredClusters(labels)
        write_json(output, compute_example_attention(self.model, dialogs, clusters, self.store))

    def write_coreferent_rounds(self, split: Path, dense_only: bool, output: Path) -> None:
        dialogs = self._open_split(split)
        keys = [dialogs.get_round_key(index) for index in dialogs.select_rounds(dense_only)]
        write_coreferent_rounds(
            output, find_coreferent_rounds(self.model, dialogs, self.store, keys)
        )

    def write_scores(
        self,
        split: Path,
        coreferent_rounds: Path | None,
        dense_only: bool,
        output: Path,
        shard_index: int = 0,
        shard_count: int = 1,
        swap_images: bool = False,
    ) -> None:
        dialogs, store = TokenizedDialogs.open(split), self.store
        rounds = read_coreferent_rounds(coreferent_rounds) if coreferent_rounds else None
        indices = dialogs.select_rounds(dense_only)
        if 0 < len(indices) < shard_count:
            raise InputError(
                f"{len(indices)} rounds cannot make {shard_count} shards. Reduce score_shards."
            )
        if swap_images and self.features:
            store = SwappedImageStore(self.features, dialogs.image_ids.tolist())
        local_indices = np.array_split(indices, shard_count)[shard_index]
        score_rounds(self.model, dialogs, store, rounds, local_indices).write(output)
