"""Reading dialogs in either format: VisDial's, or the user's own JSON Lines."""

from pathlib import Path

import msgspec

from vdpcr.data import json_lines_dialogs
from vdpcr.data.coreferent_rounds import CoreferentRounds, get_coreferent_rounds
from vdpcr.data.dialogs import Dialogs, RoundKey
from vdpcr.data.json_lines_dialogs import CharClusters, check_clusters, is_json_lines_file
from vdpcr.data.mentions import Mention
from vdpcr.data.visdial import read_visdial
from vdpcr.errors import InputError
from vdpcr.io.reading import read_json_lines


class _ClusterRecord(msgspec.Struct):
    clusters: CharClusters
    id: int | str | None = None
    image_id: int | None = None


def read_dialogs(path: Path, dense: Path | None = None) -> Dialogs:
    if not is_json_lines_file(path):
        return read_visdial(path, dense)
    if dense:
        raise InputError(f"{path}: its relevance labels are in the file itself. Omit --dense.")
    return json_lines_dialogs.read_json_lines_dialogs(path)


def read_external_coreferent_rounds(
    clusters_path: Path, dialogs_path: Path, keys: list[RoundKey]
) -> CoreferentRounds:
    """From another system's clusters, whose offsets are into the text of `dialogs_path`."""
    if is_json_lines_file(dialogs_path):
        records = json_lines_dialogs.read_records(dialogs_path)
        dialogs = {image_id: (r.id, r.list_utterances()) for _, image_id, r in records}
    else:
        visdial = read_visdial(dialogs_path)
        image_ids = visdial.dialog_indices.keys() & {image_id for image_id, _ in keys}
        dialogs = {id_: (id_, visdial.get_utterances(id_)) for id_ in image_ids}
    predictions = {}
    for location, record in read_json_lines(clusters_path, _ClusterRecord):
        dialog_id = record.image_id if record.id is None else record.id
        if dialog_id is None or dialog_id in predictions:
            raise InputError(f"{location}: its `id` or `image_id` is missing, or occurs twice.")
        predictions[dialog_id] = location, record.clusters
    rounds = {}
    for image_id, round_id in keys:
        dialog_id, utterances = dialogs[image_id]
        if dialog_id not in predictions:
            raise InputError(f"{clusters_path}: no line for the dialog {dialog_id!r}. Add one.")
        location, clusters = predictions[dialog_id]
        check_clusters(clusters, utterances, location)
        mentions = [[Mention(*mention) for mention in cluster] for cluster in clusters]
        rounds[image_id, round_id] = get_coreferent_rounds(mentions, utterances, round_id)
    return rounds
