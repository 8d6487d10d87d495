"""For any corruption of a file, its reader returns a result or raises `InputError`."""

import codecs
import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corruption import corrupt_bytes, mutate_json
from tests.helpers import (
    build_visdial_content,
    build_vispro_line,
    generate_dialogs,
    write_json,
    write_lines,
)
from vdpcr.data.evalai import read_test_result
from vdpcr.errors import InputError
from vdpcr.metrics.summary import get_metric_values
from vdpcr.steps.evaluate import evaluate_clusters, evaluate_ranks

ROUND_KEYS = [
    {"image_id": image_id, "round_id": round_id} for image_id in (1, 2, 3) for round_id in (1, 2)
]
EVALAI_METRICS = ["NDCG (x 100)", "MRR (x 100)", "R@1", "R@5", "R@10", "Mean"]
CONTENT_BY_KIND = {
    "dialogs": build_visdial_content(
        generate_dialogs(dialog_count=3, round_count=2, option_count=4)
    ),
    "dense": [
        key | {"gt_relevance": [0, 1, 0.5, index / 6]} for index, key in enumerate(ROUND_KEYS[::2])
    ],
    "ranks": [
        key | {"ranks": [1 + (index + option) % 4 for option in range(4)]}
        for index, key in enumerate(ROUND_KEYS)
    ],
    "vispro": [build_vispro_line(image_id) for image_id in (1, 2, 3)],
    "clusters": [
        build_vispro_line(1),
        build_vispro_line(2) | {"clusters": []},
        build_vispro_line(3),
    ],
    "evalai": [{"test-std": dict(zip(EVALAI_METRICS, range(6), strict=True))}],
}
JSON_LINES_KINDS = ("vispro", "clusters")

pytestmark = pytest.mark.parametrize("kind", CONTENT_BY_KIND)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Contains a valid file of each kind, named after the kind."""
    directory = tmp_path_factory.mktemp("my files")
    for kind, content in CONTENT_BY_KIND.items():
        (write_lines if kind in JSON_LINES_KINDS else write_json)(directory / kind, content)
    return directory


def compute_metrics(directory, kind, path):
    """The metric values, with `path` substituted for the valid file of `kind`."""
    paths = {name: directory / name for name in CONTENT_BY_KIND} | {kind: path}
    if kind == "evalai":
        return read_test_result(path)
    if kind in JSON_LINES_KINDS:
        summary = evaluate_clusters(paths["clusters"], paths["vispro"])
    else:
        summary = evaluate_ranks(paths["ranks"], paths["dialogs"], paths["dense"])
    return get_metric_values(summary)


def write_variant(directory, kind, content, zipped):
    if not zipped:
        (directory / "my copy").write_bytes(content)
        return directory / "my copy"
    with zipfile.ZipFile(directory / "my copy.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        name = "my directory/x.jsonlines" if kind in JSON_LINES_KINDS else "my directory/x.json"
        archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return directory / "my copy.zip"


def encode_content(kind, content, **json_options):
    if kind in JSON_LINES_KINDS and isinstance(content, list):
        return "\n\n".join(json.dumps(line, **json_options) for line in content).encode()
    return json.dumps(content, indent=1, **json_options).encode()


@pytest.mark.parametrize("zipped", [False, True])
def test_bom_crlf_and_record_order_do_not_affect_metrics(directory, kind, zipped):
    content = CONTENT_BY_KIND[kind]
    if kind == "dialogs":
        content = {"data": content["data"] | {"dialogs": content["data"]["dialogs"][::-1]}}
    else:
        content = content[::-1]
    text = b"\n%b\n\n" % encode_content(kind, content, sort_keys=True)
    path = write_variant(directory, kind, codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"), zipped)
    expected = compute_metrics(directory, kind, directory / kind)
    assert compute_metrics(directory, kind, path) == pytest.approx(expected)


@given(data=st.data())
def test_corrupt_zip_raises_input_error_or_gives_same_metrics(directory, kind, data):
    path = write_variant(directory, kind, (directory / kind).read_bytes(), zipped=True)
    path.write_bytes(data.draw(corrupt_bytes(path.read_bytes())))
    try:
        actual = compute_metrics(directory, kind, path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert actual == compute_metrics(directory, kind, directory / kind)


@given(data=st.data())
def test_corrupt_file_raises_input_error_or_gives_metrics_in_range(directory, kind, data):
    """An unzipped file has no checksum, so a changed digit may produce another valid file."""
    corrupted = corrupt_bytes((directory / kind).read_bytes())
    mutated = mutate_json(CONTENT_BY_KIND[kind]).map(lambda content: encode_content(kind, content))
    path = write_variant(directory, kind, data.draw(corrupted | mutated), zipped=False)
    upper_bound = 100 if kind == "evalai" else 4
    with suppress(InputError):
        actual = compute_metrics(directory, kind, path)
        assert all(0 <= value <= upper_bound for value in actual.values())
