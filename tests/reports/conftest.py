import pytest

from tests.reports.synthetic_run import SyntheticRun


@pytest.fixture
def run(model, tmp_path):
    return SyntheticRun(model, tmp_path)
