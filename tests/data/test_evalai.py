"""The result file that EvalAI returns for a submission."""

import pytest

from tests.helpers import write_json
from vdpcr.data.evalai import read_test_result
from vdpcr.errors import InputError

METRICS = {"MRR (x 100)": 61.5, "R@1": 50, "R@5": 80, "R@10": 90, "Mean": 4.25, "NDCG (x 100)": 70}


@pytest.mark.parametrize("content", [[{"val": METRICS}], [{"image_id": 1}], {"test-std": {}}])
def test_file_without_test_std_result_is_rejected(tmp_path, content):
    with pytest.raises(InputError, match=r"invalid\.json"):
        read_test_result(write_json(tmp_path / "invalid.json", content))
