"""A process's memory usage, from Linux's /proc."""

import re
from pathlib import Path


def read_memory_gb(proc_file: str, field: str) -> float:
    """The value of `field` in /proc/`proc_file`, converted from KiB to GB."""
    text = Path("/proc", proc_file).read_text()
    (kib,) = re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)
    return int(kib) * 1024 / 1e9
