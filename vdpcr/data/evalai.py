"""The result file that EvalAI returns for a submission."""

from pathlib import Path
from typing import Annotated

import msgspec

from vdpcr.errors import InputError
from vdpcr.io.reading import read_json

_Metric = Annotated[float, msgspec.Meta(ge=0, le=100)]


class _Result(msgspec.Struct):
    ndcg: _Metric = msgspec.field(name="NDCG (x 100)")
    mrr: _Metric = msgspec.field(name="MRR (x 100)")
    r1: _Metric = msgspec.field(name="R@1")
    r5: _Metric = msgspec.field(name="R@5")
    r10: _Metric = msgspec.field(name="R@10")
    mean_rank: _Metric = msgspec.field(name="Mean")


def read_test_result(path: Path) -> dict[str, float]:
    """The test-standard metrics as EvalAI reports them: percentages, except `mean_rank`."""
    content = read_json(path, list[dict[str, _Result]] | dict[str, _Result])  # type: ignore[arg-type]
    for results_by_split in content if isinstance(content, list) else [content]:
        if "test-std" in results_by_split:
            return msgspec.structs.asdict(results_by_split["test-std"])
    raise InputError(f"{path}: no test-std result. Use the result file of that phase.")
