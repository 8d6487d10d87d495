"""The official VisDial files: dialogs and dense labels."""

from array import array
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from vdpcr.data.dialogs import UNKNOWN_GT_INDEX, Dialogs, RoundKey
from vdpcr.errors import InputError
from vdpcr.io.reading import decode_json, read_json, read_json_lines

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
ImageId = Annotated[int, msgspec.Meta(ge=0, lt=10**18)]
Relevance = list[Annotated[float, msgspec.Meta(ge=0, le=1)]]


class Round(msgspec.Struct, omit_defaults=True):
    question: Index
    answer: Index | None = None
    answer_options: list[Index] | None = None
    gt_index: Index | None = None


class Dialog(msgspec.Struct):
    image_id: ImageId
    caption: str
    dialog: list[Round]


class VisdialData(msgspec.Struct):
    questions: list[str]
    answers: list[str]
    # Decoded one by one: as Python objects, train's 123 million options would take 5 GB.
    dialogs: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1)]


class VisdialFile(msgspec.Struct):
    data: VisdialData


class DenseRow(msgspec.Struct, omit_defaults=True):
    image_id: int
    round_id: int
    gt_relevance: Relevance | None = None
    relevance: Relevance | None = None


def read_visdial(path: Path, dense: Path | None = None) -> Dialogs:
    """Read a VisDial file, zipped or not, and join its dense labels."""
    data = read_json(path, VisdialFile).data
    # Answers come first, so that options index `texts` without an offset.
    texts = data.answers + data.questions
    utterances: dict[int, list[int]] = {}
    keys: list[RoundKey] = []
    options, gt_indices, option_count = array("i"), [], 0
    for number, raw_dialog in enumerate(data.dialogs, start=1):
        dialog = decode_json(raw_dialog, Dialog, f"{path}, dialog {number}")
        location = f"{path}, dialog {number} (image {dialog.image_id})"
        if dialog.image_id in utterances:
            raise InputError(f"{location}: duplicate image_id. Keep one dialog per image.")
        text_indices = utterances[dialog.image_id] = [len(texts)]
        texts.append(dialog.caption)
        for round_id, round_ in enumerate(dialog.dialog, start=1):
            option_count = option_count or len(round_.answer_options or ())
            is_last_round = round_id == len(dialog.dialog)
            if error := _find_round_error(round_, data, option_count, is_last_round):
                raise InputError(f"{location}, round {round_id}: {error}. Correct the record.")
            text_indices.append(len(data.answers) + round_.question)
            if round_.answer is not None:
                text_indices.append(round_.answer)
            if round_.answer_options:
                keys.append((dialog.image_id, round_id))
                options.fromlist(round_.answer_options)
                gt_indices.append(UNKNOWN_GT_INDEX if round_.gt_index is None else round_.gt_index)
    option_matrix = np.array(options, np.int32, copy=None).reshape(-1, option_count or 1)
    dialogs = Dialogs.build(str(path), texts, utterances, keys, option_matrix, gt_indices)
    return dialogs if dense is None else _join_dense_labels(dialogs, dense)


def _find_round_error(
    round_: Round, data: VisdialData, option_count: int, is_last_round: bool
) -> str | None:
    options = round_.answer_options or []
    for name, index, size in (
        ("question", round_.question, len(data.questions)),
        ("answer", round_.answer, len(data.answers)),
        ("answer option", max(options, default=None), len(data.answers)),
        ("gt_index", round_.gt_index, len(options)),
    ):
        if index is not None and index >= size:
            return f"{name} {index} is out of range (count: {size})"
    if round_.answer is None and not is_last_round:
        return "it has no answer, which only the last round may lack"
    if options and len(options) != option_count:
        return f"it has {len(options)} options, but earlier rounds have {option_count}"
    has_ground_truth = round_.gt_index is not None and round_.answer is not None
    if (
        has_ground_truth
        and data.answers[options[round_.gt_index or 0]] != data.answers[round_.answer or 0]
    ):
        return f"gt_index {round_.gt_index} (0-based) does not point at the round's answer"
    return None


def _join_dense_labels(dialogs: Dialogs, path: Path) -> Dialogs:
    relevance: list[list[float] | None] = [None] * len(dialogs.rounds)
    for row_location, label in read_json_lines(path, DenseRow, ".json"):
        location = f"{row_location} (image {label.image_id}, round {label.round_id})"
        round_index = dialogs.round_indices.get((label.image_id, label.round_id))
        values = label.gt_relevance or label.relevance or []
        if round_index is None:
            raise InputError(
                f"{location}: {dialogs.source} has no such round with options. "
                "Use the dense file of the same split."
            )
        if len(values) != dialogs.options.shape[1]:
            raise InputError(
                f"{location}: {len(values)} values under gt_relevance or relevance, "
                f"for {dialogs.options.shape[1]} options. Provide one value per option."
            )
        if relevance[round_index] is not None:
            raise InputError(f"{location}: the round is labeled twice. Keep one row.")
        relevance[round_index] = values
    if not any(any(values) for values in relevance if values):
        raise InputError(
            f"{path}: no round has a relevance above 0, so NDCG is undefined. "
            f"Use the dense annotations of {dialogs.source}."
        )
    return dialogs.add_relevance(relevance)
