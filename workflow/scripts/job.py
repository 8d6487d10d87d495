"""What every script does: write a log and a record, acquire GPUs, and unpack `snakemake`."""

import gc
import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from vdpcr.errors import InputError
from vdpcr.history_rules import RuleReference
from vdpcr.steps.gpus import acquire_gpus, check_gpus_usable
from vdpcr.tracking import trained_models
from vdpcr.tracking.records import UNTRACKED_ROLES, JobRecord, get_record_path, list_tracked_inputs
from vdpcr.tracking.source_code import SourceSnapshot

if TYPE_CHECKING:
    from vdpcr.steps.predict import Predictor

# Torch is a million objects. Searching them for cycles, while it is imported and again at exit,
# would take a third of a short job.
gc.set_threshold(50_000)


class Job:
    def __init__(self, snakemake: Any) -> None:
        self.snakemake = snakemake
        self.output = Path(snakemake.output[0])
        self.sources = SourceSnapshot(Path(__file__).parent)
        self._gpu_locks = ExitStack()
        self._record: JobRecord | None = None

    def __enter__(self) -> Self:
        handler = logging.FileHandler(self.snakemake.log[0], "w", encoding="utf-8")
        logging.basicConfig(format="%(asctime)s %(message)s", handlers=[handler])
        logging.getLogger("vdpcr").setLevel(logging.INFO)
        resources = self.snakemake.resources
        if not self.snakemake.config["gpu"]:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # The workstation profile lists the GPUs. On a cluster the scheduler allocates them.
        if resources.get("gpu") and (gpu_ids := str(resources.get("gpu_ids") or "").split()):
            locks = acquire_gpus(resources.gpu, gpu_ids, Path(".snakemake/gpu_locks"))
            self._gpu_locks.enter_context(locks)
        try:
            check_gpus_usable(resources.get("gpu", 0))
            self._start_record()
        except InputError as error:  # `with` calls __exit__ only after __enter__ returns.
            self.__exit__(InputError, error, None)
        return self

    def _start_record(self) -> None:
        job = self.snakemake
        if job.rule == "download_file":
            return
        trained_models.restore_model(self.output)
        inputs = list_tracked_inputs(job.input)
        self._record = JobRecord.create(job.rule, job.output, job.params, inputs)
        if not self._record.trains_model:
            get_record_path(self.output).unlink(missing_ok=True)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        gc.freeze()
        if isinstance(error, InputError | OSError):
            logging.error("error: %s", error)
            sys.exit(f"error: {error}")
        if error:
            logging.error("failed", exc_info=error)
        elif self._record:
            self._record.complete(self.sources.hash_imported_files())

    def get_inputs(self, role: str | None = None) -> list[Path]:
        """The inputs named `role` or, by default, all that are tracked."""
        inputs = self.snakemake.input
        paths = inputs.get(role, []) if role else list_tracked_inputs(inputs)
        return [Path(path) for path in ([paths] if isinstance(paths, str) else paths)]

    def get_input(self, role: str) -> Path | None:
        return next(iter(self.get_inputs(role)), None)

    @property
    def inputs_by_role(self) -> dict[str, list[Path]]:
        roles = (role for role, _ in self.snakemake.input.items() if role not in UNTRACKED_ROLES)
        return {role: self.get_inputs(role) for role in roles}

    @property
    def shard(self) -> tuple[int, int]:
        """The index of this job's shard, and the shard count."""
        wildcards = self.snakemake.wildcards
        return int(wildcards.get("shard", 0)), int(wildcards.get("shards", 1))

    def parse_param(self, name: str, param_type: Any) -> Any:
        return msgspec.convert(self.snakemake.params.get(name), param_type)

    def create_predictor(self) -> "Predictor":
        from vdpcr.steps.predict import Predictor  # It imports torch, which most jobs do not need.

        params, rule_path = self.snakemake.params, self.get_input("history_rule")
        rule = RuleReference(params.history, rule_path).load_rule() if rule_path else None
        model, features = self.get_input("model"), self.get_input("features")
        return Predictor(model, features, params.precision, history_rule=rule)

    def keep_stored_model(self) -> bool:
        """Whether the stored model is what this training job would produce."""
        assert self._record is not None
        changed_code = self.snakemake.config["changed_code"]
        if is_kept := trained_models.can_keep_model(self._record, self.sources, changed_code):
            print(f"{self.output} is up to date, and is kept.", file=sys.stderr)
        return is_kept
