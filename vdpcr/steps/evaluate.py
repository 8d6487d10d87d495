"""From predictions to metrics and submissions. Nothing here needs torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vdpcr import ragged
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import FusionConfig
from vdpcr.data import vispro
from vdpcr.data.dialog_files import read_dialogs
from vdpcr.data.scores import Scores, read_ranks, write_ranks
from vdpcr.errors import InputError
from vdpcr.inference.ensemble import average_scores
from vdpcr.inference.fusion import fuse_rankings, rank_by_role
from vdpcr.io.reading import read_json
from vdpcr.io.writing import write_json
from vdpcr.metrics.pronouns import compute_pronoun_metrics
from vdpcr.metrics.ranking import compute_ranking_metrics


def evaluate_ranks(
    ranks: Path, dialogs_path: Path, dense_path: Path | None = None
) -> dict[str, Any]:
    """`ignored_rows` counts the rows outside `dialogs`. With `missing_rounds`, only NDCG is set."""
    dialogs = read_dialogs(dialogs_path, dense_path)
    rows = read_ranks(ranks, dialogs)
    ranked = [row for row in rows if (row.image_id, row.round_id) in dialogs.round_indices]
    missing_count = len(dialogs.rounds) - len(ranked)
    return compute_ranking_metrics(
        ranked,
        dialogs,
        ndcg_only=missing_count > 0,
        ignored_rows=len(rows) - len(ranked),
        missing_rounds=missing_count,
    )


def evaluate_clusters(clusters: Path, labels: Path) -> dict[str, Any]:
    documents = vispro.read_vispro(labels)
    return compute_pronoun_metrics(documents, vispro.read_predictions(clusters, documents))


def write_metrics(
    scores: Path | None, dialogs: Path, clusters: Path | None, documents: Path | None, output: Path
) -> None:
    """A model's val metrics if it ranks, and its VisPro test metrics if it resolves."""
    metrics = {}
    if scores:
        tokenized = TokenizedDialogs.open(dialogs)
        metrics["val"] = compute_ranking_metrics(
            Scores.read(scores).compute_ranks(tokenized), tokenized
        )
    if clusters and documents:
        gold = vispro.read_documents(documents)
        metrics["vispro_test"] = compute_pronoun_metrics(
            gold, vispro.read_predictions(clusters, gold)
        )
    write_json(output, metrics)


def merge_scores(shards: Sequence[Path], output: Path) -> None:
    shard_scores = [Scores.read(path) for path in shards]
    keys = [key for scores in shard_scores for key in scores.keys]
    Scores(
        keys, ragged.stack_rows([row for scores in shard_scores for row in scores.values])
    ).write(output)


def write_ensemble(members: Sequence[Path], output: Path) -> None:
    average_scores([Scores.read(path) for path in members]).write(output)


def write_fusion(
    members: Mapping[str, Path], dialogs: Path, depths: FusionConfig, output: Path
) -> None:
    """`members` has FUSION_MEMBERS and `dense`. `dialogs` is named after its split."""
    if dialogs.name == "test":
        depths = msgspec.structs.replace(depths, backed=depths.backed_test)
    scores = {name: Scores.read(path) for name, path in members.items()}
    fuse_rankings(
        rank_by_role(scores, scores["dense"], TokenizedDialogs.open(dialogs)), depths
    ).write(output)


def write_submission(scores: Path, dialogs: Path, splits: Path | None, output: Path) -> None:
    """With `splits`, the dialogs must be all of its test split, as EvalAI requires."""
    tokenized = TokenizedDialogs.open(dialogs)
    test_size = len(read_json(splits, dict[str, list[int]])["test"]) if splits else 0
    if len(tokenized.image_ids) < test_size:
        raise InputError(
            f"{output}: max_dialogs.test leaves {len(tokenized.image_ids):,} of the {test_size:,} "
            "test dialogs, and EvalAI needs all. Set it to null, which retrains nothing."
        )
    write_ranks(output, Scores.read(scores).compute_ranks(tokenized), tokenized)
