"""The ranking objective applies the model's history rule."""

import msgspec
import numpy as np
import pytest

from tests.helpers import JOINT_CONFIG
from vdpcr.training.objectives.ranking import RankingObjective


@pytest.mark.parametrize("history", ["cap", "last"])
def test_training_inputs_follow_history_rule(vd_bert, golden_dialogs, store, history):
    model = vd_bert.copy_with_config(history=history)
    config = msgspec.structs.replace(JOINT_CONFIG, masked_tokens=0)
    objective = RankingObjective(model, golden_dialogs, store, config, 0)
    (micro_batch,) = objective.prepare_step(np.arange(1), 0, np.random.default_rng(0))
    text = model.tokenizer.backend.decode(micro_batch.batch.input_ids.tolist())
    assert "beach" in text and "color" not in text and ("sunny" in text) == (history == "last")
