"""What `vdpcr.load` returns."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from vdpcr.api.arguments import (
    check_candidates,
    check_precision,
    is_string_list,
    parse_beams,
    parse_device,
    parse_history_rule,
    parse_images,
    parse_location,
)
from vdpcr.api.dialog_batch import DialogBatch
from vdpcr.api.images import AnyImage, ImageReader
from vdpcr.api.results import Candidate, Ranking, Resolution
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.storage import has_answers, read_answers
from vdpcr.config import Precision
from vdpcr.data.coreferent_rounds import CoreferentRounds
from vdpcr.data.dialogs import RoundKey, get_round_id
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import HistoryRule, select_history
from vdpcr.inference.generate import generate_answers
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import resolve_dialogs
from vdpcr.models.model import Model
from vdpcr.steps.predict import Predictor

type Dialog = list[str]
"""The caption, then questions and answers in turn."""
type Images = AnyImage | list[AnyImage] | None
type Location = str | os.PathLike[str]


class LoadedModel:
    def __init__(
        self,
        model: Location,
        features: Location | None = None,
        resolver: Location | None = None,
        detector: str | None = None,
        precision: Precision = "auto",
        history_rule: HistoryRule | str | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        check_precision(precision)
        model_path = Path(parse_location("model", model))
        resolver_path = None if resolver is None else Path(parse_location("resolver", resolver))
        self._store = None if features is None else Path(parse_location("features", features))
        self._detector = None if detector is None else parse_location("detector", detector)
        if self._store:
            FeatureStore(self._store)  # Raises if it is not a feature store.
        self._predictor = Predictor(
            model_path,
            None,
            precision,
            resolver_path,
            history_rule=parse_history_rule(history_rule),
            device=parse_device(device),
        )
        self._model = self._predictor.model
        self._history_rule = self._model.history_rule  # Raises if a user's rule is missing.
        self._model.backbone.enable_prefix_cache()
        if resolver_path:
            self._predictor.get_resolver()

    def __repr__(self) -> str:
        config = self._model.config
        inputs = f"features {config.extractor}" if self.reads_images else "text only"
        description = f"{config.backbone}, {config.scoring}, history {config.history}, {inputs}"
        return f"<vdpcr model {self._predictor.model_name}: {description}>"

    @property
    def reads_images(self) -> bool:
        return bool(self._model.config.feature_size)

    @property
    def can_resolve(self) -> bool:
        return self._predictor.resolver is not None

    @property
    def is_generative(self) -> bool:
        return self._model.template.is_generative

    @property
    def has_default_candidates(self) -> bool:
        return has_answers(self._predictor.model_directory)

    @overload
    def resolve(self, dialogs: Dialog, image: Images = None) -> Resolution: ...
    @overload
    def resolve(self, dialogs: list[Dialog], image: Images = None) -> list[Resolution]: ...
    def resolve(self, dialogs: Any, image: Images = None) -> Any:
        """Find the coreference clusters of one dialog or of many."""
        batch, resolver = DialogBatch(dialogs), self._predictor.get_resolver()
        image = parse_images(image)
        if not batch:
            return []
        tokenized = TokenizedDialogs.tokenize(batch.dialogs, resolver.tokenizer)
        clusters = resolve_dialogs(resolver, tokenized, self._read_images(batch, image, [resolver]))
        return batch.unwrap_results([batch.create_resolution(*item) for item in clusters.items()])

    @overload
    def rank(
        self, dialog: Dialog, candidates: Sequence[str] | None = None, image: Images = None
    ) -> Ranking: ...
    @overload
    def rank(
        self,
        dialog: list[Dialog],
        candidates: Sequence[str] | Sequence[Sequence[str]] | None = None,
        image: Images = None,
    ) -> list[Ranking]: ...
    def rank(self, dialog: Any, candidates: Any = None, image: Images = None) -> Any:
        """Rank answers to a dialog's last question; by default, training's most frequent ones."""
        batch, image = DialogBatch(dialog), parse_images(image)
        check_candidates(candidates, allow_nested=not batch.is_single)
        if not batch:
            return []
        candidates = self._frequent_answers if candidates is None else candidates
        lists = batch.broadcast_argument(candidates, is_string_list(candidates), "candidate lists")
        keys, store, coreferent_rounds = self._prepare_questions(batch, image)

        groups_by_size: dict[int, dict[RoundKey, Sequence[str]]] = defaultdict(dict)
        for key, texts in zip(keys, lists, strict=True):
            groups_by_size[len(texts)][key] = texts
        rankings = {}
        for group in groups_by_size.values():
            tokenized = TokenizedDialogs.tokenize(batch.add_options(group), self._model.tokenizer)
            scores = score_rounds(self._model, tokenized, store, coreferent_rounds).values
            for index, (key, texts) in enumerate(group.items()):
                ranked = _sort_candidates(texts, scores[index].astype(float))
                (best,) = tokenized.get_tokens(tokenized.options[index, [ranked[0].place]])
                kept_rounds = self._list_kept_rounds(tokenized, key, coreferent_rounds, len(best))
                rankings[key] = Ranking(ranked, kept_rounds)
        return batch.unwrap_results([rankings[key] for key in keys])

    @overload
    def answer(self, dialog: Dialog, image: Images = None, beams: int = 1) -> str: ...
    @overload
    def answer(self, dialog: list[Dialog], image: Images = None, beams: int = 1) -> list[str]: ...
    def answer(self, dialog: Any, image: Images = None, beams: int = 1) -> Any:
        """A generative model's own answer to the question that ends a dialog."""
        batch, image, beams = DialogBatch(dialog), parse_images(image), parse_beams(beams)
        if not batch:
            return []
        keys, store, coreferent_rounds = self._prepare_questions(batch, image)
        tokenized = TokenizedDialogs.tokenize(batch.dialogs, self._model.tokenizer)
        answers = generate_answers(self._model, tokenized, keys, store, coreferent_rounds, beams)
        return batch.unwrap_results(answers)

    def _prepare_questions(
        self, batch: DialogBatch, image: Images
    ) -> tuple[list[RoundKey], FeatureStore | None, CoreferentRounds]:
        keys = batch.get_question_keys()
        store = self._read_images(batch, image, self._predictor.list_ranking_models())
        return keys, store, self._predictor.find_coreferent_rounds(batch.dialogs, keys, store)

    def _list_kept_rounds(
        self,
        dialogs: TokenizedDialogs,
        key: RoundKey,
        coreferent_rounds: CoreferentRounds,
        answer_length: int,
    ) -> list[int]:
        """What the history rule keeps, without the oldest rounds of a dialog that is too long."""
        history = select_history(self._history_rule, key, coreferent_rounds)
        context = self._model.template.build_question_context(dialogs, key, history, answer_length)
        return sorted({get_round_id(index) for index in context.utterance_indices[:-1]})

    def _read_images(
        self, batch: DialogBatch, image: Images, models: Sequence[Model]
    ) -> FeatureStore | None:
        if not any(model.config.feature_size for model in models):
            return None
        images = batch.broadcast_argument(image, not isinstance(image, list | tuple), "images")
        return self._image_reader.read_images(images)

    @cached_property
    def _image_reader(self) -> ImageReader:
        model = self._model if self.reads_images else self._predictor.get_resolver()
        precision = self._predictor.precision
        return ImageReader(
            model.config.extractor, self._store, self._detector, precision, model.device
        )

    @cached_property
    def _frequent_answers(self) -> list[str]:
        return read_answers(self._predictor.model_directory)


def _sort_candidates(texts: Sequence[str], scores: np.ndarray) -> list[Candidate]:
    probabilities = np.exp(scores - np.logaddexp.reduce(scores))
    candidates = map(Candidate, texts, scores.tolist(), probabilities.tolist(), range(len(texts)))
    return sorted(candidates, key=lambda candidate: (-candidate.score, candidate.text))
