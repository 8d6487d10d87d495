"""Reading VisPro's labels and predictions, and aligning their words with VisDial's text."""

import codecs
import json

import pytest

from tests.helpers import build_vispro_line, write_lines
from vdpcr.data.normalization import locate_words, normalize_treebank_words
from vdpcr.data.vispro import read_documents, read_predictions, read_vispro, write_documents
from vdpcr.errors import InputError


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("I do n't see any .", "i don't see any"),
        ("Is it 32 '' ?", 'is it 32"'),
        ("It says `` stop '' , I can not tell why .", 'it says "stop", i cannot tell why'),
        ("Yes , $ 5 or 50 % !", "yes, $5 or 50%!"),
    ],
)
def test_treebank_words_are_normalized(words, expected):
    assert normalize_treebank_words(words.split()) == expected


def test_words_are_aligned_to_character_spans():
    text = " i don’t see the “big”  dog "
    words = ["I", "do", "n't", "see", "`", "the", "``", "big", "''", "dog", "."]
    actual = [text[start:end] for start, end in locate_words(words, text)]
    assert actual == ["i", "do", "n’t", "see", "", "the", "“", "big", "”", "dog", ""]


@pytest.mark.parametrize("visdial_utterances", [None, ["a young girl", " isn’t she  young", "yes"]])
def test_word_spans_round_trip_through_character_spans(tmp_path, visdial_utterances):
    path, line = tmp_path / "vispro.jsonlines", json.dumps(build_vispro_line(5)).encode()
    path.write_bytes(codecs.BOM_UTF8 + b"\r\n" + line + b"\r\n\r\n")
    (document,) = read_vispro(path, get_visdial_utterances={5: visdial_utterances}.get)
    (cluster,) = document.get_gold_clusters()
    mention_texts = [document.utterances[index][start:end] for index, start, end in cluster]
    assert mention_texts == ["a young girl", "she"]
    assert document.to_word_clusters([cluster]) == document.clusters
    write_documents(tmp_path / "vispro.parquet", [document])
    assert read_documents(tmp_path / "vispro.parquet") == [document]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"clusters": [[[0, 2], [11, 11]]]}, "outside the dialog"),
        ({"clusters": [[[2, 1]]]}, "outside the dialog"),
        ({"clusters": [[[2, 5]]]}, "crosses sentences"),
        ({"clusters": None}, "no clusters"),
        ({"image_file": "photo.jpg"}, "image_file"),
        ({"doc_key": "dl:train:1"}, "earlier line"),
        ({"sentences": "a girl"}, "sentences"),
    ],
)
def test_invalid_line_is_rejected(tmp_path, fields, message):
    lines = [build_vispro_line(1), build_vispro_line(2) | fields]
    with pytest.raises(InputError, match=f"vispro.jsonlines, line 2.*{message}"):
        read_vispro(write_lines(tmp_path / "vispro.jsonlines", lines))


def test_mismatch_with_visdial_text_is_rejected(tmp_path):
    path = write_lines(tmp_path / "vispro.jsonlines", [build_vispro_line(1)])
    with pytest.raises(InputError, match=r"line 1.*'2 buses' in VisDial"):
        read_vispro(path, get_visdial_utterances=lambda _: ["2 buses", "what color", "red"])


@pytest.mark.parametrize(
    ("image_ids", "message"), [([1], "no line for dl:train:2"), ([1, 1], "twice"), ([3], "not in")]
)
def test_invalid_predictions_are_rejected(tmp_path, image_ids, message):
    gold_path = write_lines(tmp_path / "vispro.jsonlines", map(build_vispro_line, [1, 2]))
    predicted_path = write_lines(
        tmp_path / "predicted.jsonlines", map(build_vispro_line, image_ids)
    )
    documents = read_vispro(gold_path)
    with pytest.raises(InputError, match=message):
        read_predictions(predicted_path, documents)
