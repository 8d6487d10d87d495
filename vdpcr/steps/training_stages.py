"""For each `ModelSpec.objective`, how a job's inputs become an objective and a validation."""

from vdpcr.checkpoints.storage import load_model
from vdpcr.config import DenseTrainingConfig, RankingTrainingConfig
from vdpcr.data.coreferent_rounds import read_coreferent_rounds
from vdpcr.data.mentions import StoredClusters
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.steps.training_job import TrainingJob
from vdpcr.training.loop import ModelSelection
from vdpcr.training.objectives.base import Objective
from vdpcr.training.objectives.coreference import CoreferenceObjective
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.objectives.generation import GenerationObjective
from vdpcr.training.objectives.ranking import (
    CoreferenceSupervision,
    Distillation,
    RankingObjective,
)
from vdpcr.training.validation import select_by_mrr, select_by_ndcg

type Stage = tuple[Objective, ModelSelection | None]


def create_ranking_stage(job: TrainingJob) -> Stage:
    model, coreference, distillation = job.create_model(), None, None
    (dialogs,), (tuning,) = job.open_dialogs("dialogs"), job.open_dialogs("tuning")
    if job.span_head:
        labels, weight = StoredClusters(job.inputs["labels"][0]), job.settings["pcr_weight"]
        coreference = CoreferenceSupervision(labels, weight, job.span_head.mention_weight)
    if teacher_path := job.get_input("teacher"):
        teacher = optimize_for_inference(load_model(teacher_path), job.precision)
        distillation = Distillation(teacher, job.settings["teacher_weight"])
    config = job.parse_settings(RankingTrainingConfig)
    objective = RankingObjective(
        model,
        dialogs,
        job.store,
        config,
        job.seed,
        coreference,
        distillation,
        job.settings.get("lm_weight", 0),
    )
    return objective, select_by_mrr(tuning, job.store, config.validation_rounds)


def create_generation_stage(job: TrainingJob) -> Stage:
    (dialogs,), (tuning,) = job.open_dialogs("dialogs"), job.open_dialogs("tuning")
    objective = GenerationObjective(job.create_model(), dialogs, job.store, job.seed)
    return objective, select_by_mrr(tuning, job.store, job.settings["validation_rounds"])


def create_coreference_stage(job: TrainingJob) -> Stage:
    assert job.span_head is not None
    model, labels = job.create_model(can_rank=False), StoredClusters(job.inputs["labels"][0])
    objective = CoreferenceObjective(
        model, job.open_dialogs("dialogs"), labels, job.store, job.span_head.mention_weight
    )
    return objective, job.resolver_validation.select_by_f1()


def create_dense_stage(job: TrainingJob) -> Stage:
    """Without tuning dialogs, as when val is trained on, the last weights are kept."""
    model, config = job.create_model(), job.parse_settings(DenseTrainingConfig)
    coreferent_rounds = {
        key: rounds
        for path in job.inputs.get("coreferent_rounds", ())
        for key, rounds in read_coreferent_rounds(path).items()
    }
    objective = DenseObjective(
        model,
        job.open_dialogs("dialogs"),
        job.store,
        coreferent_rounds,
        config.loss,
        config.list_size,
    )
    if config.fit_scale:
        objective.fit_scale(job.precision)
    tuning = job.open_dialogs("tuning")
    return objective, select_by_ndcg(tuning[0], job.store, coreferent_rounds) if tuning else None


STAGES = {
    "ranking": create_ranking_stage,
    "generation": create_generation_stage,
    "coreference": create_coreference_stage,
    "dense": create_dense_stage,
}


def run_stage(job: TrainingJob) -> None:
    job.train_and_save(*STAGES[job.objective](job))
