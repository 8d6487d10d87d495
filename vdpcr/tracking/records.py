"""The record that each job leaves under results/RUN/records: what it read, and with which code."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from vdpcr.tracking.digests import compute_cached_digest

TRAINING_RULE = "train_model"
UNTRACKED_ROLES = ("trigger", "untracked")
"""The names of rule inputs whose content does not affect the output."""
_DESCRIPTIVE_PARAMS = ("data",)
_MAX_VALUES_LENGTH = 200
_DIGEST_CACHE = Path(".snakemake/digests")


@dataclass
class JobRecord:
    rule: str
    outputs: list[str]
    settings: dict[str, Any]
    inputs: dict[str, str | None]
    """Each path's digest; None if the file does not exist."""
    code: dict[str, str]
    """Each source file's digest."""
    model_digest: str | None = None
    """That of the output, if it is a trained model."""
    provenance: dict[str, Any] | None = None
    """That of the output, if it is a model. Captions need it even if the model is deleted."""

    @classmethod
    def create(cls, rule: str, outputs: Iterable[str], params: Any, inputs: Iterable[str]) -> Self:
        """With the digests that `inputs` have now. `code` is left empty."""
        settings = {key: value for key, value in params.items() if key not in _DESCRIPTIVE_PARAMS}
        digests = {path: get_digest(Path(path)) for path in inputs}
        return cls(rule, list(map(str, outputs)), json.loads(json.dumps(settings)), digests, {})

    @classmethod
    def read(cls, output: str | Path) -> Self | None:
        path = get_record_path(output)
        return cls(**json.loads(path.read_text("utf-8"))) if path.exists() else None

    def write(self) -> None:
        path = get_record_path(self.outputs[0])
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}")
        temporary_path.write_text(json.dumps(asdict(self), indent=1) + "\n", "utf-8")
        temporary_path.replace(path)

    def complete(self, code: dict[str, str]) -> None:
        """Add what is known once the job has succeeded, and write the record."""
        output = Path(self.outputs[0])
        self.code, self.provenance = code, read_model_provenance(output)
        self.model_digest = get_digest(output) if self.trains_model else None
        self.write()

    def matches_model(self) -> bool:
        """False if the output is a trained model, and not the one that this job wrote."""
        return not self.trains_model or self.model_digest == get_digest(Path(self.outputs[0]))

    @property
    def trains_model(self) -> bool:
        return self.rule == TRAINING_RULE

    def find_changes(self, current: "JobRecord", by_path: bool = False) -> list[str]:
        """How `current` differs from this record in its rule, settings and input content.

        Inputs are matched in order, so that moving one is no change. `by_path` matches them by path
        instead, and ignores those that only one record has, as after an upgrade.
        """
        changes = [f"its rule is now {current.rule}"] * (self.rule != current.rule)
        changes += _compare_settings(self.settings, current.settings)
        if by_path:
            pairs = [(path, self.inputs[path]) for path in current.inputs if path in self.inputs]
        elif len(self.inputs) == len(current.inputs):
            pairs = list(zip(current.inputs, self.inputs.values(), strict=True))
        else:
            return [*changes, "it has other inputs"]
        for path, digest in pairs:
            # A temporary file is missing, and its own job's record says whether it would differ.
            is_deleted = current.inputs[path] is None and path in self.inputs
            if not is_deleted and current.inputs[path] != digest:
                changes.append(f"the content of {path} has changed")
        return changes


def read_model_provenance(model: Path) -> dict[str, Any] | None:
    path = model / "provenance.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else None


def get_digest(path: Path) -> str | None:
    return compute_cached_digest(path, _DIGEST_CACHE) if path.exists() else None


def get_run_directory(output: str | Path) -> Path:
    """results/RUN, for a path below it."""
    return Path(*Path(output).parts[:2])


def get_record_path(output: str | Path) -> Path:
    run_directory = get_run_directory(output)
    return run_directory / "records" / f"{Path(output).relative_to(run_directory)}.json"


def read_all_records(run_directory: Path) -> dict[str, JobRecord]:
    """By each of their outputs."""
    paths = (run_directory / "records").rglob("[!.]*.json")
    records = [JobRecord(**json.loads(p.read_text("utf-8"))) for p in paths if p.is_file()]
    return {output: record for record in records for output in record.outputs}


def find_ancestors(records: Mapping[str, JobRecord], paths: Iterable[str]) -> list[str]:
    """Those of `paths` that have a record, and all that they were made from, inputs first."""
    ordered: dict[str, None] = {}
    visited: set[str] = set()

    def visit(path: str) -> None:
        if path in records and path not in visited:
            visited.add(path)
            for input_path in records[path].inputs:
                visit(input_path)
            ordered[path] = None

    for path in paths:
        visit(path)
    return list(ordered)


def list_tracked_inputs(inputs: Any) -> list[str]:
    """`inputs` is Snakemake's list of a job's inputs, in which some have names."""
    paths = list(map(str, inputs))
    for role in UNTRACKED_ROLES:
        value = inputs.get(role) or []
        for path in [value] if isinstance(value, str) else value:
            paths.remove(str(path))
    return paths


def _compare_settings(old: Any, new: Any, prefix: str = "") -> Iterator[str]:
    """A key that only one side has comes from a change of code, which is detected separately."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in filter(new.__contains__, old):
            yield from _compare_settings(old[key], new[key], f"{prefix}.{key}".lstrip("."))
    elif old != new:
        values = f"was {json.dumps(old)} and is {json.dumps(new)}"
        yield f"{prefix} {values if len(values) <= _MAX_VALUES_LENGTH else 'has changed'}"
