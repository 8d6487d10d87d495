"""python checks/kill_demo.py DIRECTORY [ARGUMENT …]

Runs the demo twice without interruption, and once with SIGKILL at random times, and compares the
tables. Further arguments are passed to Snakemake.
"""

import os
import random
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

KILL_COUNT = 20
SNAKEFILE = Path(__file__).resolve().parent.parent / "Snakefile"


def start_snakemake(directory: Path, *options: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE), "--cores", "all"]
    command += [*options, "--config", "save_minutes=0.05", *sys.argv[2:]]
    with (directory / "snakemake.log").open("a") as log:
        return subprocess.Popen(
            command, cwd=directory, stdout=log, stderr=log, start_new_session=True
        )


def run_snakemake(directory: Path, *options: str) -> None:
    if exit_code := start_snakemake(directory, *options).wait():
        sys.exit(f"Snakemake exited with code {exit_code}. See {directory / 'snakemake.log'}")


def run_with_kills(directory: Path, clean_run_seconds: float) -> None:
    # Each restart loses some work, so this run lasts longer than a clean one and gets every kill.
    kill_times = sorted(random.uniform(0, clean_run_seconds) for _ in range(KILL_COUNT))
    for previous_time, kill_time in pairwise([0, *kill_times]):
        process = start_snakemake(directory)
        time.sleep(kill_time - previous_time)
        if process.poll() is not None:
            sys.exit(f"Snakemake exited before SIGKILL. See {directory / 'snakemake.log'}")
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(f"Killed at {kill_time:.0f} s.", flush=True)
        run_snakemake(directory, "--unlock")


def read_tables(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.glob("results/*/tables/*")}


def main() -> None:
    first, second, killed = (Path(sys.argv[1]) / name for name in ("first", "second", "killed"))
    for directory in (first, second, killed):
        directory.mkdir(parents=True)
    start_time = time.monotonic()
    run_snakemake(first)
    clean_run_seconds = time.monotonic() - start_time
    print(f"A clean run takes {clean_run_seconds:.0f} s.", flush=True)
    run_with_kills(killed, clean_run_seconds)

    expected = read_tables(first)
    for directory in (killed, second):
        run_snakemake(directory)
        actual = read_tables(directory)
        mismatched_names = sorted(
            name for name in actual | expected if actual.get(name) != expected.get(name)
        )
        if mismatched_names or not expected:
            sys.exit(f"{directory}: tables differ from those in {first}: {mismatched_names}")
        print(f"{directory}: all {len(actual)} table files equal those in {first}.", flush=True)


if __name__ == "__main__":
    main()
