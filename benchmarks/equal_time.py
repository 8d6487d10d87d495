"""python -m benchmarks.equal_time RUN_DIRECTORY OUTPUT [MINUTES]

Trains a per-candidate and a shared-context ranker from the run's encoder, in parallel on one core
each, for the same time and with three seeds, and compares them on val.
"""

import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import torch
import yaml

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.storage import save_model
from vdpcr.config import RankingTrainingConfig, Scoring
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.scores import Scores
from vdpcr.metrics.ranking import compute_ranking_ratios
from vdpcr.models.model import Model
from vdpcr.steps.predict import Predictor
from vdpcr.steps.training_job import TrainingJob
from vdpcr.training.loop import train
from vdpcr.training.objectives.ranking import RankingObjective
from vdpcr.training.round_sampling import RoundSampler

CONFIG_DIRECTORY = Path(__file__).parent.parent / "config"
NEGATIVE_COUNTS: dict[Scoring, int] = {"per_candidate": 1, "shared": 23}
CALIBRATION_STEPS = 20


class CyclicRoundSampler(RoundSampler):
    """One epoch of `example_count` examples, which cycle through the dialogs."""

    def __init__(self, dialogs: Dialogs, seed: int, example_count: int) -> None:
        super().__init__(dialogs, seed)
        self._example_count = example_count

    def __len__(self) -> int:
        return self._example_count

    def sample(self, dialog_index: int, epoch: int) -> int:
        epoch, dialog_index = divmod(dialog_index, super().__len__())
        return super().sample(dialog_index, epoch)


def load_training_config(scoring: Scoring) -> RankingTrainingConfig:
    """That of small.yaml's base model, with only the ranking loss."""
    defaults, small = (
        yaml.safe_load((CONFIG_DIRECTORY / f"{name}.yaml").read_text("utf-8"))["base"]
        for name in ("defaults", "small")
    )
    changes = {"epochs": 1, "masked_tokens": 0, "wrong_answers": NEGATIVE_COUNTS[scoring]}
    return msgspec.convert(defaults | small | changes, RankingTrainingConfig, strict=False)


def train_for_duration(
    seconds: float, run_directory: Path, model_directory: Path, scoring: Scoring, seed: int
) -> dict[str, float]:
    dialogs = TokenizedDialogs.open(run_directory / "data/tokens/train")
    config = load_training_config(scoring)
    job = TrainingJob(
        output=model_directory,
        inputs={"start": [run_directory / "models/encoder"]},
        objective="ranking",
        settings=msgspec.structs.asdict(config),
        scoring=scoring,
        seed=seed,
    )

    def time_training(step_count: int) -> tuple[Model, float]:
        model, start = job.create_model(), time.perf_counter()
        objective = RankingObjective(model, dialogs, None, config, seed)
        objective.round_sampler = CyclicRoundSampler(dialogs, seed, step_count * config.batch_size)
        train(model, objective, config, seed=seed)
        return model, time.perf_counter() - start

    # The learning rate schedule needs the step count, which a warmup and a short run estimate.
    time_training(1)
    _, calibration_seconds = time_training(CALIBRATION_STEPS)
    step_count = max(1, round(CALIBRATION_STEPS * seconds / calibration_seconds))
    model, elapsed_seconds = time_training(step_count)
    save_model(model, model_directory)
    return {"steps": step_count, "seconds": elapsed_seconds}


def write_val_scores(val_directory: Path, model_directory: Path) -> Path:
    path = model_directory / "val.parquet"
    Predictor(model_directory).write_scores(val_directory, None, False, path)
    return path


def compare_scoring_modes(
    run_directory: Path, output: Path, seconds: float, seed_count: int = 3
) -> dict[str, Any]:
    val_directory = run_directory / "data/tokens/val"
    jobs = {
        f"{scoring}_{seed}": (scoring, seed)
        for seed, scoring in product(range(seed_count), NEGATIVE_COUNTS)
    }
    with ProcessPoolExecutor(2, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        futures = {
            name: pool.submit(train_for_duration, seconds, run_directory, output / name, *job)
            for name, job in jobs.items()
        }
        report: dict[str, Any] = {name: future.result() for name, future in futures.items()}
        print(json.dumps(report), file=sys.stderr)
        model_directories = [output / name for name in jobs]
        score_paths = list(pool.map(partial(write_val_scores, val_directory), model_directories))

    # Each model is reported alone, and so is each scoring mode over all seeds.
    val = TokenizedDialogs.open(val_directory)
    ranks_by_seed = {
        name: [Scores.read(path).compute_ranks(val)]
        for name, path in zip(jobs, score_paths, strict=True)
    }
    for name, (scoring, _) in jobs.items():
        ranks_by_seed.setdefault(scoring, []).extend(ranks_by_seed[name])
    ratios = {name: compute_ranking_ratios(ranks, val) for name, ranks in ranks_by_seed.items()}
    for name, metrics in ratios.items():
        report.setdefault(name, {}).update({key: m.estimate() for key, m in metrics.items()})
    report["difference"] = {
        key: metric.estimate_difference(ratios["per_candidate"][key])
        for key, metric in ratios["shared"].items()
    }
    return report


def main() -> None:
    minutes = float(sys.argv[3]) if sys.argv[3:] else 15
    report = compare_scoring_modes(Path(sys.argv[1]), Path(sys.argv[2]), 60 * minutes)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
