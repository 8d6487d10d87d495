"""A target's remaining jobs, from a dry run of Snakemake in a subprocess."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vdpcr.errors import InputError
from vdpcr.planning.jobs import JobPlanner

_JOB_PATTERN = re.compile(r"^(?:local)?rule (\S+):\n((?:    .*\n)+)", re.MULTILINE)
_ERROR_PATTERN = re.compile(r"^(?:error: |\w+(?:Exception|Error)\b.*:\n)", re.MULTILINE)


@dataclass(frozen=True)
class Job:
    rule: str
    wildcards: dict[str, str]
    inputs: list[str]
    outputs: list[str]


def list_remaining_jobs(
    target: str, config_path: Path, planner: JobPlanner, input_paths: Collection[str], scratch: Path
) -> list[Job]:
    """`input_paths` and `data_dir` may contain the comma that separates Snakemake's lists."""
    config, overrides_path = planner.config, scratch / "urls.json"
    overrides_path.write_text(json.dumps({"urls": config["urls"]}))
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--cores", "1", "--nocolor"]
    command += ["--snakefile", str(planner.workflow_root / "Snakefile")]
    command += ["--configfile", str(config_path), str(overrides_path), "--", target]
    with _revert_tracking_changes(Path(planner.paths.root), config["changed_code"] == "keep"):
        process = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    if process.returncode:
        raise InputError(_extract_error(process.stdout, target))

    prefixes = [*input_paths, str(Path(config["data_dir"]).expanduser())]
    alternatives = "|".join(map(re.escape, sorted(prefixes, key=len, reverse=True)))
    item_pattern = re.compile(f"((?:{alternatives}|.).*?)(?:, |$)")
    jobs = []
    for rule, block in _JOB_PATTERN.findall(process.stdout):
        fields = dict(re.findall(r"^    (\w+): (.*)", block, re.MULTILINE))
        inputs, outputs, wildcards = (
            item_pattern.findall(fields.get(name, "")) for name in ("input", "output", "wildcards")
        )
        if outputs:  # A named target is a rule that runs nothing.
            jobs.append(Job(rule, dict(w.partition("=")[::2] for w in wildcards), inputs, outputs))
    return jobs


def _extract_error(output: str, target: str) -> str:
    if "MissingRuleException" in output:
        return (
            f"Unknown target {target!r}. Give a name such as main or table5, or a path under "
            "results/RUN. `snakemake --list-target-rules` lists the names."
        )
    match = _ERROR_PATTERN.search(output)
    return output[match.end() if match else -2000 :].strip()


@contextmanager
def _revert_tracking_changes(run_directory: Path, rewrites_records: bool) -> Iterator[None]:
    """Undo what workflow/rules/tracking.smk does to the run even in a dry run.

    It puts the outputs' mtimes in dependency order, writes the trigger of stale jobs and, under
    `changed_code: keep`, updates the records.
    """
    start_ns, records = time.time_ns(), run_directory / "records"
    trigger = records / ".trigger"
    mtimes = dict(_list_mtimes(run_directory))
    rewritten = [trigger, *(records.rglob("*.json") if rewrites_records else ())]
    contents = {path: path.read_bytes() for path in rewritten if path in mtimes}
    try:
        yield
    finally:
        if trigger not in contents:
            trigger.unlink(missing_ok=True)
        for path, mtime_ns in list(_list_mtimes(run_directory)):
            if mtimes.get(path, mtime_ns) == mtime_ns:
                continue
            if path in contents:
                path.write_bytes(contents[path])
            # Ordering assigns past mtimes. A current one is that of a workflow that is running.
            if path in contents or mtime_ns < start_ns:
                os.utime(path, ns=(start_ns, mtimes[path]))


def _list_mtimes(directory: Path) -> Iterator[tuple[Path, int]]:
    for path in directory.rglob("*"):
        try:
            yield path, path.stat().st_mtime_ns
        except FileNotFoundError:  # A running job has deleted its temporary file.
            continue
