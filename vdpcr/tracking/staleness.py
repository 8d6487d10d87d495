"""Deciding, before any job runs, which stored outputs must be rebuilt."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from vdpcr.errors import InputError
from vdpcr.tracking.records import JobRecord, find_ancestors, read_all_records
from vdpcr.tracking.source_code import SourceSnapshot

_MAX_FILES_SHOWN = 5
_DIRECTORY_TIMESTAMP = ".snakemake_timestamp"  # Snakemake reads a directory's mtime from this.


class StalenessCheck:
    def __init__(self, run_directory: Path, scripts_directory: Path, changed_code: str) -> None:
        """`changed_code` is the config's: refuse, keep or rebuild."""
        self._records, self._changed_code = read_all_records(run_directory), changed_code
        self._run_directory = run_directory
        self._sources = SourceSnapshot(scripts_directory)
        models = [path for path, record in self._records.items() if record.trains_model]
        # Rebuilding any of these may cost a training run.
        self._protected = set(find_ancestors(self._records, models))

    def has_results(self, outputs: Sequence[str]) -> bool:
        """False for a job that has neither a record nor an output, which cannot be stale."""
        return outputs[0] in self._records or any(map(os.path.exists, outputs))

    def find_changes(self, current: JobRecord) -> list[str]:
        """Why the stored outputs of the job that `current` describes are stale; [] if they are not.

        Raises InputError if other code made a trained model or one of its inputs, and the user has
        not said what to do.
        """
        output = current.outputs[0]
        record, exists = self._records.get(output), any(map(os.path.exists, current.outputs))
        if record is None or (exists and not record.matches_model()):
            if current.trains_model and self._changed_code == "refuse":
                raise create_refusal(output, "is from an earlier version of vdpcr, or was replaced")
            return ["it has no record"]
        changes = record.find_changes(current)
        if not (files := self._sources.find_changed_files(record.code)):
            return changes
        if self._protected.isdisjoint(current.outputs) or self._changed_code == "rebuild":
            return [*changes, f"{format_files(files)} changed"]
        if self._changed_code == "refuse":
            raise create_refusal(output, f"was made before a change to {format_files(files)}")
        record.code = self._sources.hash_files(record.code)
        record.write()
        return changes

    def order_timestamps(self) -> None:
        """Make no output older than its inputs, as it can be after a copy or a `touch`.

        Snakemake would rerun its job. Whether the content has changed is for `find_changes` to say.
        """
        latest_ns = 0
        for output in find_ancestors(self._records, self._records):
            inputs = _list_existing_sources(self._records, output)
            newest_ns = max((_get_timestamp(path).stat().st_mtime_ns for path in inputs), default=0)
            if Path(output).exists():
                timestamp = _get_timestamp(output)
                if timestamp.stat().st_mtime_ns < newest_ns:
                    os.utime(timestamp, ns=(time.time_ns(), newest_ns))
            latest_ns = max(latest_ns, newest_ns)
        # Snakemake counts a job's benchmark file among its outputs.
        for pattern in ("benchmarks/**/*.tsv", "seed_*/benchmarks/**/*.tsv"):
            for path in self._run_directory.glob(pattern):
                if path.stat().st_mtime_ns < latest_ns:
                    os.utime(path, ns=(time.time_ns(), latest_ns))


def create_refusal(path: str | Path, reason: str) -> InputError:
    return InputError(
        f"{path} {reason}, and replacing it may mean training again. Run once with "
        "`--config changed_code=rebuild` to rebuild what is affected, or with "
        "`--config changed_code=keep` to keep the trained models as they are."
    )


def format_files(files: Sequence[str]) -> str:
    hidden_count = len(files) - _MAX_FILES_SHOWN
    return ", ".join(files[:_MAX_FILES_SHOWN]) + f" and {hidden_count} more" * (hidden_count > 0)


def _list_existing_sources(records: dict[str, JobRecord], output: str) -> list[str]:
    """The inputs of `output`, with each deleted temporary file replaced by its own."""
    return [
        source
        for path in (records[output].inputs if output in records else ())
        for source in ([path] if Path(path).exists() else _list_existing_sources(records, path))
    ]


def _get_timestamp(path: str) -> Path:
    return timestamp if (timestamp := Path(path) / _DIRECTORY_TIMESTAMP).exists() else Path(path)
