"""HTTP download of a public file."""

import sys
import zipfile
from pathlib import Path

import pooch

from vdpcr.errors import InputError
from vdpcr.io.writing import atomic_output_path


def download_file(url: str, path: Path, manual_copy_path: Path) -> None:
    """Download `url` to `path`. On failure, the message asks for a copy at `manual_copy_path`."""
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**20, timeout=60)
    try:
        with atomic_output_path(path) as temporary_path:
            downloader(url, str(temporary_path), None)
            with temporary_path.open("rb") as stream:
                # Some hosts respond to a broken link with an HTML page and status 200.
                if stream.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html")):
                    raise OSError("the response is an HTML page")
            # Without a Content-Length header, a truncated response is otherwise undetected.
            if path.suffix == ".zip" and not zipfile.is_zipfile(temporary_path):
                raise OSError("the zip is truncated")
    except OSError as error:
        raise InputError(
            f"Could not download {path.name} from {url} ({error}). "
            f"Download it manually and save it as {manual_copy_path}."
        ) from error
