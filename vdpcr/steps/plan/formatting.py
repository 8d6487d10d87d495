"""A plan as text for a terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

type Plan = Mapping[str, Any]

_MAX_NAMES_SHOWN = 4


def format_plan(plan: Plan) -> str:
    if not plan["jobs"]:
        return f"{plan['target']} is up to date in {plan['run']}: no job remains."
    sections = [
        [f"{plan['target']}: {_format_count(len(plan['jobs']), 'job')} to run in {plan['run']}."],
        *(list(function(plan)) for function in (_format_inputs, _format_disk, _format_time)),
        list(_format_summary(plan)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _format_inputs(plan: Plan) -> Iterator[str]:
    yield from ["Inputs"] * bool(plan["inputs"])
    for item in plan["inputs"]:
        yield f"  {item['status']:<10}  {item['path']}"
        details = [item["reason"] and item["reason"].replace(f"{item['path']}: ", "", 1)]
        if item["status"] == "missing":
            details = [f"from {item['url']}" if item["url"] else "`urls` has no address for it"]
        if item["reported_offline"]:
            details.append(f"Its download is reported to be offline. {item['alternative']}")
        yield from (f"{'':14}{detail}" for detail in details if detail)
    yield from ["Hugging Face models"] * bool(plan["models"])
    yield from (f"  {model['status']:<10}  {model['name']}" for model in plan["models"])


def _format_disk(plan: Plan) -> Iterator[str]:
    disk = plan["disk"]
    yield "Disk space (estimated)"
    rows = {name: count for name, count in disk["bytes"].items() if count}
    for name, count in (rows | {"total": disk["total_bytes"], "free": disk["free_bytes"]}).items():
        yield f"  {name:<24}{_format_bytes(count):>10}"
    if unknown := disk["unknown"]:
        hidden_count = len(unknown) - _MAX_NAMES_SHOWN
        names = ", ".join(unknown[:_MAX_NAMES_SHOWN])
        names += f" and {hidden_count} more" * (hidden_count > 0)
        yield f"  Of unknown size, and not in the total: {names}."


def _format_time(plan: Plan) -> Iterator[str]:
    if not (time := plan["time"]):
        yield "Time: not measured (--no-measure)."
        return
    device = f"{time['device']}, {_format_count(time['threads'], 'thread')}, {time['dtype']}"
    yield f"Time (a projection for one job at a time on this device: {device})"
    job_count = sum(group["job_count"] for group in time["groups"].values())
    total = {"job_count": job_count, "seconds": time["total_seconds"]}
    for name, group in (time["groups"] | {"total": total}).items():
        duration, count = _format_duration(group["seconds"]), group["job_count"]
        yield f"  {name:<24}{duration:>10}  {_format_count(count, 'job')}"
    yield f"  Steps were timed on {time['dialogs']} dialogs. `other` has only each job's start-up."
    for item in time["unmeasured"]:
        count = _format_count(item["job_count"], "job")
        yield f"  Not measured, and not in the total ({count}): {item['reason']}"


def _format_summary(plan: Plan) -> Iterator[str]:
    if plan["uses_official_sizes"]:
        yield "Where a file is missing or unusable, the estimates use VisDial's official sizes."
    if plan["disk"]["total_bytes"] > plan["disk"]["free_bytes"]:
        yield "The estimate exceeds the free disk space."
    counts = Counter(item["status"] for item in plan["inputs"])
    if not (counts["missing"] or counts["unusable"]):
        yield "No input is missing or unusable."
        return
    download_count = sum(bool(i["url"]) and not i["reported_offline"] for i in plan["inputs"])
    is_blocked = counts["unusable"] or download_count < counts["missing"]
    yield (
        f"Inputs: {counts['present']} present, {counts['missing']} missing, {counts['unusable']} "
        "unusable. "
        + ("Fix them before the run." if is_blocked else "The run will download the missing files.")
    )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.0f} s"
