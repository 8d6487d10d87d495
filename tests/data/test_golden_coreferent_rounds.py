"""History pruning keeps the same rounds as the authors' released code on the real sample."""

import json

from vdpcr.data.coreferent_rounds import get_coreferent_rounds
from vdpcr.data.vispro import read_vispro


def test_coreferent_rounds_match_released_code(shared):
    expected = json.loads((shared / "golden/test_relevant_history.json").read_text())
    actual = {
        document.doc_key: [
            get_coreferent_rounds(document.get_gold_clusters(), document.utterances, round_id)
            for round_id in range(1, len(document.utterances) // 2 + 1)
        ]
        for document in read_vispro(shared / "sample/test.vispro.1.1.jsonlines")
    }
    assert actual == expected
