"""The dialogs that steps are timed on: a few of the user's, or generated ones."""

from collections.abc import Iterable, Iterator

import numpy as np

from vdpcr.data.dialogs import Dialogs, RoundKey, get_question_index
from vdpcr.data.mentions import Clusters, Mention
from vdpcr.data.splits import sample_ids
from vdpcr.steps.plan.split_sizes import VISDIAL_OPTION_COUNT, VISDIAL_ROUND_COUNT

_DIALOG_COUNT = 128
_CAPTION_LENGTH, _QUESTION_LENGTH, _ANSWER_LENGTH = 11, 5, 3
"""VisDial's mean lengths, in words."""
_WORDS = (
    *("it", "he", "they", "is", "are", "the", "a", "there", "any", "what", "how", "many", "color"),
    *("can", "you", "see", "no", "yes", "not", "two", "in", "on", "of", "man", "people", "room"),
    *("table", "white", "black", "old", "day", "very", "like"),
)
"""Each is one token in the usual vocabularies. As in VisDial, 40% of questions get a pronoun."""

type SampleDialog = tuple[list[str], dict[int, list[str]]]
"""Its utterances, and each round's options by `round_id`."""


def create_sample(source: Dialogs | None) -> Dialogs:
    """Every round has 100 options, the ground truth first, and relevance labels."""
    rng = np.random.default_rng(0)
    dialogs = list(_select_dialogs(source) if source else _generate_dialogs(rng))
    text_indices: dict[str, int] = {}

    def index_texts(texts: Iterable[str]) -> list[int]:
        return [text_indices.setdefault(text, len(text_indices)) for text in texts]

    pool = index_texts(text for utterances, _ in dialogs for text in utterances[2::2])
    keys: list[RoundKey] = []
    options = []
    for image_id, (utterances, options_by_round) in enumerate(dialogs):
        for round_id, candidates in options_by_round.items():
            answer = utterances[get_question_index(round_id) + 1]
            indices = index_texts([answer, *(text for text in candidates if text != answer)])
            padded = dict.fromkeys([*indices, *rng.permutation(pool).tolist()])
            keys.append((image_id, round_id))
            options.append(np.resize(list(padded), VISDIAL_OPTION_COUNT))
    indices_by_image = {index: index_texts(dialog[0]) for index, dialog in enumerate(dialogs)}
    matrix = np.array(options, np.int32)
    sample = Dialogs.build(
        "the sample", list(text_indices), indices_by_image, keys, matrix, [0] * len(keys)
    )
    return sample.add_relevance([[1.0] + [0.0] * (VISDIAL_OPTION_COUNT - 1)] * len(keys))


def create_clusters(dialogs: Dialogs) -> dict[int, Clusters]:
    """Two clusters of the utterances' first words. A step's cost does not depend on its labels."""
    labels = {}
    for image_id in dialogs.image_ids.tolist():
        utterances = dialogs.get_utterances(image_id)
        mentions = [
            Mention(index, 0, len(text.split(" ")[0])) for index, text in enumerate(utterances)
        ]
        mentions = [mention for mention in mentions if mention.end][:8]
        labels[image_id] = [cluster for cluster in (mentions[::2], mentions[1::2]) if cluster]
    return labels


def _select_dialogs(source: Dialogs) -> Iterator[SampleDialog]:
    image_ids = np.unique(source.round_image_ids[source.answered_round_indices]).tolist()
    selected = source.select(sample_ids(image_ids, _DIALOG_COUNT))
    for image_id in selected.image_ids.tolist():
        utterances = selected.get_utterances(image_id)
        yield (
            utterances,
            {
                int(selected.round_ids[index]): selected.get_texts(selected.options[index])
                for index in np.flatnonzero(selected.round_image_ids == image_id)
                if get_question_index(selected.round_ids[index]) + 1 < len(utterances)
            },
        )


def _generate_dialogs(rng: np.random.Generator) -> Iterator[SampleDialog]:
    lengths = np.array([_CAPTION_LENGTH, *[_QUESTION_LENGTH, _ANSWER_LENGTH] * VISDIAL_ROUND_COUNT])
    for _ in range(_DIALOG_COUNT):
        utterances = [" ".join(rng.choice(_WORDS, 1 + n)) for n in rng.poisson(lengths - 1)]
        yield utterances, {round_id: [] for round_id in range(1, VISDIAL_ROUND_COUNT + 1)}
