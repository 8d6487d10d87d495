"""Digests of the source files that a job runs, which ignore comments, docstrings and layout."""

import ast
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from vdpcr.tracking.digests import hash_text

_PACKAGE = Path(__file__).parent.parent
# These affect a job only through its settings and inputs, which its record has.
_UNTRACKED_NAMES = (
    "tracking",
    "planning",
    "experiments",
    "data_profile.py",
    "cli.py",
    "scaffold",
)
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef)


class SourceSnapshot:
    """The package and the workflow's scripts as they are now, whatever is edited later."""

    def __init__(self, scripts_directory: Path) -> None:
        files = {
            f"vdpcr/{path.relative_to(_PACKAGE).as_posix()}": path
            for pattern in ("*.py", "templates/*")
            for path in _PACKAGE.rglob(pattern)
            if path.relative_to(_PACKAGE).parts[0] not in _UNTRACKED_NAMES
        }
        files |= {f"workflow/scripts/{path.name}": path for path in scripts_directory.glob("*.py")}
        self._names = {path.resolve(): name for name, path in files.items()}
        self._sources = {name: path.read_text("utf-8") for name, path in files.items()}

    def hash_imported_files(self) -> dict[str, str]:
        """The digest of each file that this process has imported, and of its templates."""
        paths = (vars(module).get("__file__") for module in list(sys.modules.values()) if module)
        candidate_paths = (
            path for path in paths if path and ("vdpcr" in path or "scripts" in path)
        )
        names = {self._names.get(Path(path).resolve(), "") for path in candidate_paths} - {""}
        templates = tuple(name.replace("__init__.py", "templates/") for name in names)
        names |= {name for name in self._sources if name.startswith(templates)}
        return self.hash_files(sorted(names))

    def hash_files(self, names: Iterable[str]) -> dict[str, str]:
        """The digest of each of these files that exists."""
        return {
            name: _hash_source(name, self._sources[name]) for name in names if name in self._sources
        }

    def find_changed_files(self, digests: Mapping[str, str]) -> list[str]:
        current = self.hash_files(digests)
        return [name for name, digest in digests.items() if current.get(name) != digest]


@cache
def _hash_source(name: str, source: str) -> str:
    if not name.endswith(".py"):
        return hash_text(source)
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODES):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    return hash_text(ast.unparse(tree))


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
