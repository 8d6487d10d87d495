"""Interrupting a training job, and resuming it from its saved state."""

import os
import signal

import msgspec
import pytest

from tests.helpers import JOINT_CONFIG, create_objective, generate_dialogs, tokenize_dialogs
from vdpcr.checkpoints.storage import load_model
from vdpcr.errors import InputError
from vdpcr.io.provenance import Provenance
from vdpcr.runtime import get_default_device
from vdpcr.steps.training_job import TrainingJob
from vdpcr.training.loop import ModelSelection

CONFIG = msgspec.structs.replace(JOINT_CONFIG, epochs=3, batch_size=2, validations=3)


class SimulatedKill(BaseException):
    pass


def simulate_kill():
    raise SimulatedKill


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def run_job(golden_directory, model, store, tmp_path):
    """Trains up to step 9 with dropout, and returns the number of steps that it ran.

    The best validation is the first, at step 3, or the last if `name` ends in "last".
    """
    dialogs = tokenize_dialogs(generate_dialogs(dialog_count=6), model, tmp_path)
    dialogs.save(tmp_path / "dialogs")

    def run_training(name, interrupt_step=None, interrupt=None, hashed_inputs=(), save_minutes=0):
        job = TrainingJob(
            output=tmp_path / name,
            inputs={"start": [golden_directory], "dialogs": [tmp_path / "dialogs"]},
            objective="ranking",
            settings=msgspec.structs.asdict(CONFIG),
            precision="float32",
            provenance=Provenance.create({}, [0], hashed_inputs),
            state_directory=tmp_path / "state" / name,
            save_minutes=save_minutes,
        )
        model = load_model(golden_directory).to(get_default_device())
        objective, step_count = create_objective(model, dialogs, store), 0
        compute_losses = objective.compute_losses
        initial_weight = model.backbone.nsp_head.text_pooler.weight.detach().clone()

        def count_step_and_compute_losses(micro_batch):
            nonlocal step_count
            step_count += 1
            if step_count == interrupt_step:
                interrupt()
            return compute_losses(micro_batch)

        def compute_metrics(frozen):
            distance = (frozen.backbone.nsp_head.text_pooler.weight - initial_weight).norm().item()
            return {"mrr": distance if name.endswith("last") else -distance}

        objective.compute_losses = count_step_and_compute_losses
        job.train_and_save(objective, ModelSelection("mrr", compute_metrics))
        return step_count

    return run_training


def read_card_and_weights(directory):
    card = (directory / "README.md").read_text().replace(directory.name, "")
    return card, (directory / "model.safetensors").read_bytes()


@pytest.mark.parametrize("best", ["first", "last"])
@pytest.mark.parametrize(
    ("interrupt", "interrupt_step", "save_minutes", "remaining_steps"),
    [
        (simulate_kill, 5, 0, 5),
        (simulate_kill, 5, 15, 6),
        (send_sigterm, 5, 15, 4),
        (send_sigterm, 9, 15, 0),
    ],
)
def test_resumed_run_matches_uninterrupted_run(
    run_job, tmp_path, best, interrupt, interrupt_step, save_minutes, remaining_steps
):
    resumed, reference = tmp_path / f"resumed_{best}", tmp_path / f"reference_{best}"
    with pytest.raises(SimulatedKill if interrupt is simulate_kill else InputError):
        run_job(resumed.name, interrupt_step, interrupt, save_minutes=save_minutes)
    assert not resumed.exists()
    assert run_job(resumed.name) == remaining_steps
    assert run_job(reference.name) == 9
    assert read_card_and_weights(resumed) == read_card_and_weights(reference)
    assert not list((tmp_path / "state").iterdir())


def test_state_is_not_resumed_after_input_changes(run_job, tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    (data_directory / "labels").write_text("original")
    with pytest.raises(SimulatedKill):
        run_job("model", 5, simulate_kill, [data_directory])
    (data_directory / "labels").write_text("changed")
    assert run_job("model", hashed_inputs=[data_directory]) == 9
