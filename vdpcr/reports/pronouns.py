"""How frequent pronouns are in train: the paper's section 3.3."""

from collections.abc import Sequence

import numpy as np

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.mentions import PRONOUN_PATTERN, Clusters, StoredClusters
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.reports.cells import build_metric_cell
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Cell, Row, Table


def build_pronoun_table(results: RunResults) -> Table:
    train = TokenizedDialogs.open(results.get_file("train"))
    dialogs = {image_id: train.get_utterances(image_id) for image_id in train.image_ids.tolist()}
    by_seed = [
        [count_pronoun_statistics(utterances, labels[id_]) for id_, utterances in dialogs.items()]
        for labels in map(StoredClusters, results.files["labels"])
    ]
    totals = {"dialogs": len(dialogs), "pronouns": sum(d["referential"][1] for d in by_seed[0])}
    rows = []
    for quoted in results.published.to_dict("records"):
        if (key := quoted["key"]) in totals:
            cell = Cell(totals[key], quoted=quoted["value"])
        else:
            counts = np.array([[dialog[key] for dialog in statistics] for statistics in by_seed])
            cell = build_metric_cell(RatioMetric(counts[..., 0], counts[..., 1]), quoted["value"])
        rows.append(Row([quoted["Statistic"]], [cell]))
    notes = (
        "On train. A pronoun is referential if it is in a cluster. Outside the "
        f"{results.coreference_dataset} dialogs, the clusters are model-labelled, by the resolver."
    )
    return results.create_table(["Value"], rows, notes, label_columns=["Statistic"])


def count_pronoun_statistics(
    utterances: Sequence[str], clusters: Clusters
) -> dict[str, tuple[int, int]]:
    """What one dialog adds to each statistic's numerator and denominator."""
    cluster_indices = {
        mention: index
        for index, cluster in enumerate(clusters)
        for mention in cluster
        if mention.is_pronoun(utterances)
    }
    refers_to_caption = [
        any(m.utterance == 0 and not m.is_pronoun(utterances) for m in clusters[index])
        for pronoun, index in cluster_indices.items()
        if pronoun.utterance % 2
    ]
    with_pronoun = {pronoun.utterance for pronoun in cluster_indices}
    entity_count = len(set(cluster_indices.values()))
    questions, answers = range(1, len(utterances), 2), range(2, len(utterances), 2)
    return {
        "referential": (len(cluster_indices), len(PRONOUN_PATTERN.findall(" ".join(utterances)))),
        "with_one": (entity_count > 0, 1),
        "with_two": (entity_count > 1, entity_count > 0),
        "questions": (len(with_pronoun.intersection(questions)), len(questions)),
        "answers": (len(with_pronoun.intersection(answers)), len(answers)),
        "in_caption": (sum(refers_to_caption), len(refers_to_caption)),
    }
