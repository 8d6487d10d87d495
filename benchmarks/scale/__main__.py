"""python -m benchmarks.scale [DIALOGS …]: by default a tenth of VisDial's train, and all of it."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.scale import files
from benchmarks.scale.jobs import STORED_IMAGE_FRACTION
from benchmarks.workload import FULL_SIZE_CONFIG, TRAIN_DIALOG_COUNT, create_random_model
from vdpcr.checkpoints.storage import save_model

VAL_TO_TRAIN_RATIO = 2064 / TRAIN_DIALOG_COUNT


def measure_job(job: str, directory: Path) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.scale.jobs", job, str(directory)]
    output = subprocess.check_output(command)
    return {"seconds": time.perf_counter() - start, **json.loads(output)}


def measure_pipeline(train_count: int, directory: Path) -> dict[str, dict[str, float]]:
    directory.mkdir()
    total_count = train_count + int(VAL_TO_TRAIN_RATIO * train_count)
    files.write_visdial(directory, "train", range(train_count))
    files.write_visdial(directory, "val", range(train_count, total_count))
    files.write_own_dialogs(directory / "own.jsonl", train_count)
    files.write_labels(directory / "labels", range(train_count))
    files.write_lmdb(directory / "features.mdb", int(STORED_IMAGE_FRACTION * total_count))
    jobs = ["import_dialogs", "import_own_dialogs", "split_dialogs", "tokenise", "import_features"]
    report = {job: measure_job(job, directory) for job in jobs}
    files.extend_store(directory / "regions.h5", total_count)
    return report | {job: measure_job(job, directory) for job in ("start_training", "load")}


def main() -> None:
    counts = list(map(int, sys.argv[1:])) or [TRAIN_DIALOG_COUNT // 10, TRAIN_DIALOG_COUNT]
    with tempfile.TemporaryDirectory() as directory:
        save_model(create_random_model(FULL_SIZE_CONFIG), Path(directory) / "model")
        report = {count: measure_pipeline(count, Path(directory) / str(count)) for count in counts}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
