"""The reader of users' own dialogs, and its splits."""

import json
import tracemalloc

import numpy as np
import pytest

from tests.helpers import write_lines
from tests.own_dialogs import generate_record, write_own_data
from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.data import json_lines_dialogs
from vdpcr.data.dialog_files import read_dialogs, read_external_coreferent_rounds
from vdpcr.data.dialogs import UNKNOWN_GT_INDEX, Dialogs
from vdpcr.data.json_lines_dialogs import read_json_lines_dialogs, read_json_lines_documents
from vdpcr.data.scores import Scores, read_external_scores, read_ranks, write_ranks
from vdpcr.data.splits import assign_own_splits
from vdpcr.errors import InputError
from vdpcr.features.image_files import find_images
from vdpcr.metrics.pronouns import compute_pronoun_metrics

RECORDS = [generate_record(index, has_clusters=True) for index in range(3)]
LINES = [json.dumps(record | {"id": i}, ensure_ascii=False) for i, record in enumerate(RECORDS)]


def describe(dialogs):
    utterances = {dialogs.get_id(id_): dialogs.get_utterances(id_) for id_ in dialogs.image_ids}
    options = [dialogs.get_texts(row) for row in dialogs.options]
    return utterances, options, dialogs.rounds.drop_columns("options").to_pylist()


def test_reads_minimal_and_full_records(tmp_path):
    records = [{"rounds": [{"question": "Who?"}, {"question": "Why?"}]}, RECORDS[1] | {"id": "a"}]
    dialogs = read_dialogs(write_lines(tmp_path / "d.jsonl", records))
    utterances, options, rounds = describe(dialogs)
    assert utterances[1] == ["", "who", "", "why"]
    assert utterances["a"][:4] == ["a blue dog and a girl", "is it young", "no", "is she sunny"]
    assert options == [["yes", "no", "a dog"], ["red", "blue", "brown", "young", "sunny"]]
    actual = [(r["round_id"], r["gt_index"], r["relevance"]) for r in rounds]
    assert actual == [(2, 1, None), (3, 1, [0, 1, 0, 0, 0])]
    dialogs.write_parquet(tmp_path / "stored")
    assert describe(Dialogs.read_parquet(tmp_path / "stored")) == describe(dialogs)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("windows.JSONL", "\ufeff" + "\r\n".join(LINES) + "\r\n\r\n"),
        ("blank.ndjson", "\n  " + "\n\n".join(LINES)),
        ("lines.json", "\n".join(LINES)),
        ("array.json", json.dumps(list(map(json.loads, LINES)), indent=2, sort_keys=True)),
        ("extra.jsonlines", "\n".join('{"note": null, ' + line[1:] for line in LINES)),
    ],
)
def test_saved_variants_match_clean_file(tmp_path, name, text):
    (tmp_path / "clean.jsonl").write_text("\n".join(LINES), "utf-8")
    (tmp_path / name).write_bytes(text.encode())
    assert describe(read_dialogs(tmp_path / name)) == describe(
        read_dialogs(tmp_path / "clean.jsonl")
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"rounds": [', "not valid UTF-8 JSON"),
        ('{"caption": "a"}', "missing required field `rounds`"),
        ('{"rounds": [{"answer": "a"}]}', "missing required field `question`"),
        ('{"id": 0, "rounds": [{"question": "a"}]}', "an earlier dialog has the id 0"),
        ('{"rounds": [{"question": "a", "candidates": ["b"], "relevance": [1, 0]}]}', "2 values"),
        ('{"rounds": [{"question": "a", "candidates": ["b"], "relevance": [2]}]}', "<= 1"),
        ('{"rounds": [{"question": "a"}], "clusters": [[[1, 0, 2]]]}', "outside the dialog"),
        ('{"rounds": [{"question": "a", "answer": "c", "candidates": ["b"]}]}', "not one of its"),
    ],
)
def test_bad_record_is_refused_by_line(tmp_path, line, message):
    (tmp_path / "d.jsonl").write_text(f"{LINES[0]}\n\n{line}\n", "utf-8")
    with pytest.raises(InputError, match=f"d.jsonl, line 3.*{message}"):
        read_json_lines_dialogs(tmp_path / "d.jsonl", "val")


def test_training_rounds_get_their_answer_and_negatives(tmp_path):
    rounds = [
        {"question": "a", "answer": "x"},
        {"question": "b", "answer": "y", "candidates": ["p", "q"], "relevance": [0.5, 0]},
        {"question": "c", "candidates": ["p", "z"], "relevance": [0.2, 0.8]},
        {"question": "d", "candidates": ["p", "q"]},
    ]
    path = write_lines(tmp_path / "d.jsonl", [{"rounds": rounds}])
    _, options, actual = describe(read_json_lines_dialogs(path, "train"))
    assert [sorted(options[0]), *options[1:]] == [["x", "y", "z"], ["p", "q", "y"], ["p", "z"]]
    assert [row[r["gt_index"]] for row, r in zip(options, actual, strict=True)] == ["x", "y", "z"]
    assert actual[1]["relevance"] == [0.5, 0, 1]
    assert read_dialogs(path).gt_indices.tolist() == [UNKNOWN_GT_INDEX] * 3


def test_clusters_follow_normalization(tmp_path):
    (document,) = read_json_lines_documents(
        write_lines(
            tmp_path / "d.jsonl",
            [
                {
                    "caption": "Look!  A  CAT.",
                    "rounds": [{"question": "Is it's toy red?"}],
                    "clusters": [[[0, 7, 13], [1, 3, 5]]],
                }
            ],
        )
    )
    (cluster,) = document.get_gold_clusters()
    assert [mention.get_text(document.utterances) for mention in cluster] == ["a cat", "it"]
    metrics = compute_pronoun_metrics([document], [document.clusters])
    assert (metrics["f1"], metrics["gold_pairs"]) == (1, 1)


def test_images_are_relative_to_file(tmp_path):
    path = write_own_data(tmp_path / "data") / "val.jsonl"
    files = find_images([path])
    assert list(files) == read_dialogs(path).image_ids.tolist()
    assert [file.path.name for file in files.values()][2] == "my cat.jpg"
    (tmp_path / "data/photos/my cat.jpg").unlink()
    with pytest.raises(InputError, match=r"val.jsonl, line 3: no file .*my cat.jpg"):
        find_images([path])


def test_no_evaluation_dialog_is_trained_on(tmp_path):
    records = [generate_record(index, has_clusters=True) for index in range(40)]
    paths = {
        "train": write_lines(tmp_path / "train.jsonl", records[:35]),
        "val": write_lines(tmp_path / "val.jsonl", records[30:]),
    }
    splits = assign_own_splits(
        {split: read_json_lines_dialogs(path, split) for split, path in paths.items()},
        {split: read_json_lines_documents(path) for split, path in paths.items()},
        DialogLimits(train=None, dense=None, val=None, test=None, vispro=None),
        TuningConfig(source="train", dialogs=500, dense_dialogs=200),
    )
    assert [len(splits[name]) for name in ("train", "tuning", "val")] == [27, 3, 10]
    assert len({*splits["train"], *splits["tuning"], *splits["val"]}) == 40
    for name, vispro_name in (("train", "train"), ("tuning", "val"), ("val", "test")):
        assert splits[f"vispro_{vispro_name}"] == splits[name]


def test_rank_and_score_files_use_own_ids(tmp_path):
    dialogs = read_dialogs(write_own_data(tmp_path) / "val.jsonl")
    values = np.fromiter((-np.arange(len(row), dtype=float) for row in dialogs.options), object)
    Scores(list(dialogs.round_indices), values).write(tmp_path / "scores.parquet")
    ranked = read_external_scores(tmp_path / "scores.parquet", dialogs).compute_ranks(dialogs)
    write_ranks(tmp_path / "ranks.json", ranked, dialogs)
    rows = json.loads((tmp_path / "ranks.json").read_text())
    assert rows[0] == {"id": "val-0", "round_id": 2, "ranks": [1, 2, 3]}
    assert read_ranks(tmp_path / "ranks.json", dialogs) == ranked
    scores = read_external_scores(tmp_path / "ranks.json", dialogs)
    np.testing.assert_allclose(np.exp(scores.values[0]), [1, 1 / 2, 1 / 3])
    short_row = {"id": "val-0", "round_id": 2, "scores": [0.5]}
    with pytest.raises(InputError, match=r"line 1 \(dialog val-0, round 2\): scores must be 3"):
        read_external_scores(write_lines(tmp_path / "short.jsonl", [short_row]), dialogs)


def test_external_clusters_give_coreferent_rounds(tmp_path):
    path = write_lines(tmp_path / "d.jsonl", RECORDS[:1])
    (image_id,) = read_dialogs(path).image_ids.tolist()
    clusters = write_lines(
        tmp_path / "c.jsonl", [{"id": 1, "clusters": RECORDS[0]["clusters"][1:]}]
    )
    actual = read_external_coreferent_rounds(clusters, path, [(image_id, 1), (image_id, 2)])
    assert actual == {(image_id, 1): [], (image_id, 2): [0]}


def test_work_and_memory_are_linear_in_dialog_count(tmp_path, monkeypatch):
    calls, normalize_text, peaks = [], json_lines_dialogs.normalize_text, []
    monkeypatch.setattr(
        json_lines_dialogs, "normalize_text", lambda t: calls.append(0) or normalize_text(t)
    )
    for count in (500, 2000):
        records = [{"rounds": [{"question": f"q{i}", "answer": f"a{i}"}]} for i in range(count)]
        # One large round must not pad the others.
        records[0]["rounds"][0]["candidates"] = [f"c{i}" for i in range(count)]
        path = write_lines(tmp_path / "d.jsonl", records)
        calls.clear()
        tracemalloc.start()
        read_json_lines_dialogs(path, "train").write_parquet(tmp_path / "stored")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(calls) == 3 * count + 1
    assert peaks[1] < 5 * peaks[0]
