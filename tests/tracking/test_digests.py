"""The cache of large files' digests."""

import os
import time

from vdpcr.tracking.digests import compute_cached_digest, compute_digest


def test_cache_detects_rewrite_with_same_size_and_mtime(tmp_path, monkeypatch):
    monkeypatch.setattr("vdpcr.tracking.digests._MIN_CACHED_AGE_SECONDS", 0)
    path = tmp_path / "large"
    for content in (b"a", b"b"):
        time.sleep(0.02)  # The resolution of ctime.
        path.write_bytes(content * 2**22)
        os.utime(path, (0, 0))
        assert compute_cached_digest(path, tmp_path / "cache") == compute_digest(path)
    assert len(list((tmp_path / "cache").iterdir())) == 2
