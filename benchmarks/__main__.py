"""python -m benchmarks [--json] [WORK …]"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.extraction import measure_extraction
from benchmarks.measurement import measure_matmul_gflops
from benchmarks.tasks import CPU_SIZES, GPU_SIZES, JOINT_BATCH_SIZE, TASKS, Benchmark
from benchmarks.vlm import VLM_TASKS, VlmBenchmark, create_vlm
from benchmarks.workload import (
    FULL_SIZE_CONFIG,
    TRAIN_DIALOG_COUNT,
    create_random_model,
    generate_workload,
)
from vdpcr.config import Precision
from vdpcr.runtime import configure_malloc, get_default_device, resolve_dtype

VAL_ROUND_COUNT, JOINT_EPOCH_COUNT = 20_640, 10
ALL_TASKS = [*TASKS, *VLM_TASKS, "extract"]
_REPORT_SECTIONS = (
    "speedup",
    "seconds",
    "share_of_product_rate",
    "peak_gb",
    "baseline_seconds",
    "baseline_peak_gb",
    "projected_minutes",
)


def run_benchmark(
    tasks: Mapping[str, Benchmark | VlmBenchmark], device: torch.device
) -> dict[str, Any]:
    """The JSON report of `tasks`, each with its benchmark. In its keys, `product` means matmul."""
    is_gpu = device.type == "cuda"
    # Where the default precision is float32, one measurement serves both suffixes.
    default: Precision = "float32" if resolve_dtype("auto", device) == torch.float32 else "bfloat16"
    precisions_by_suffix: dict[str, Precision] = {"_fp32": "float32", "": default}
    precisions = dict.fromkeys(precisions_by_suffix.values())
    matmul_gflops = {p: measure_matmul_gflops(device, resolve_dtype(p, device)) for p in precisions}
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name()
        if is_gpu
        else f"{torch.get_num_threads()} CPU threads",
        "torch": torch.__version__,
        "default_precision": default,
        "product_gflops": {"float32": matmul_gflops["float32"], "default": matmul_gflops[default]},
        **{section: {} for section in _REPORT_SECTIONS},
    }
    # The released code has no shared context, so the baseline of `rank_shared` is that of `rank`.
    baseline_tasks = {task: task.removesuffix("_shared") for task in tasks}
    baselines = {}
    for task, benchmark in {baseline_tasks[task]: tasks[task] for task in tasks}.items():
        print(f"timing the baseline of {task}", file=sys.stderr)
        baselines[task] = benchmark.measure_baseline(task, benchmark.create_model(task))
    for task, benchmark in tasks.items():
        # vdpcr calls this when it loads a model. It cannot be undone, so the baselines run first.
        configure_malloc(device)
        print(f"timing {task}", file=sys.stderr)
        baseline = baselines[baseline_tasks[task]]
        report["baseline_seconds"][task] = baseline.seconds
        report["baseline_peak_gb"][task] = baseline.peak_gb
        model = benchmark.create_model(task)
        results = {p: benchmark.measure_vdpcr(task, model, p) for p in precisions}
        for suffix, precision in precisions_by_suffix.items():
            result, key = results[precision], task + suffix
            gflops = result.flops / result.seconds / 1e9
            report["speedup"][key] = baseline.seconds / result.seconds
            report["seconds"][key] = result.seconds
            report["share_of_product_rate"][key] = gflops / matmul_gflops[precision]
            report["peak_gb"][key] = result.peak_gb
        del model
    for task, key, unit_count in (
        ("rank", "rank_val", VAL_ROUND_COUNT),
        ("rank_shared", "rank_val_shared", VAL_ROUND_COUNT),
        ("train_joint", "train_joint", JOINT_EPOCH_COUNT * TRAIN_DIALOG_COUNT / JOINT_BATCH_SIZE),
    ):
        if task in tasks:
            report["projected_minutes"][key] = report["seconds"][task] * unit_count / 60
    return report


def print_report(report: dict[str, Any]) -> None:
    matmul_gflops = report["product_gflops"]
    print(f"{report['device']}, torch {report['torch']}")
    print(
        f"matmul: {matmul_gflops['float32']:.0f} GFLOP/s in float32, "
        f"{matmul_gflops['default']:.0f} in {report['default_precision']}"
    )
    columns = ("speedup", "seconds", "baseline", "% matmul", "peak GB")
    print(f"{'task':20}", *(f"{column:>8}" for column in columns))
    for key, speedup in report["speedup"].items():
        baseline_seconds = report["baseline_seconds"][key.removesuffix("_fp32")]
        print(
            f"{key:20} {speedup:7.1f}x {report['seconds'][key]:8.4f} {baseline_seconds:8.3f} "
            f"{report['share_of_product_rate'][key]:8.0%} {report['peak_gb'][key]:8.1f}"
        )
    if extract := report.get("extract"):
        print(
            f"extract: {extract['seconds']:.4f} s per image, {extract['overhead']:+.1%} over the "
            f"network's {extract['network_seconds']:.4f} s; peak {extract['peak_gb']:.1f} GB"
        )
    for key, minutes in report["projected_minutes"].items():
        print(f"{key}: {minutes:.1f} minutes at full size, projected")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "tasks", nargs="*", metavar="WORK", help=f"tasks among {', '.join(ALL_TASKS)}; default: all"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    if unknown_tasks := set(arguments.tasks) - set(ALL_TASKS):
        parser.error(f"unknown task: {min(unknown_tasks)}")
    device, tasks = get_default_device(), arguments.tasks or ALL_TASKS
    sizes = GPU_SIZES if device.type == "cuda" else CPU_SIZES
    with tempfile.TemporaryDirectory() as directory:
        workload = generate_workload(FULL_SIZE_CONFIG, sizes.dialog_count, Path(directory))
        benchmark = Benchmark(create_random_model(FULL_SIZE_CONFIG), workload, device, sizes)
        benchmarks: dict[str, Benchmark | VlmBenchmark] = dict.fromkeys(TASKS, benchmark)
        if set(tasks) & set(VLM_TASKS):
            benchmarks |= dict.fromkeys(
                VLM_TASKS, VlmBenchmark(create_vlm(), device, Path(directory))
            )
        report = run_benchmark(
            {task: benchmarks[task] for task in tasks if task in benchmarks}, device
        )
        if "extract" in tasks:
            print("timing extract", file=sys.stderr)
            report["extract"] = measure_extraction(Path(directory))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)


if __name__ == "__main__":
    main()
