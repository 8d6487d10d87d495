"""Finding the workflow, and copying it into a user's directory."""

import shutil
from pathlib import Path

from vdpcr.errors import InputError

# pyproject.toml puts the same paths into a wheel.
WORKFLOW_PATHS = (
    *("Snakefile", "environment.yml", "config", "profiles", "workflow"),
    "resources/published",
)


def get_installed_workflow() -> Path:
    """The copy in the wheel, or else the checkout."""
    package = Path(__file__).parent.parent
    return package / "scaffold" if (package / "scaffold").is_dir() else package.parent


def find_workflow_root() -> Path:
    """The current directory if it has a workflow, and otherwise the installed one."""
    return Path.cwd() if Path("config/defaults.yaml").exists() else get_installed_workflow()


def copy_workflow(directory: Path) -> None:
    source = get_installed_workflow()
    if existing := [path for path in WORKFLOW_PATHS if (directory / path).exists()]:
        raise InputError(f"{directory / existing[0]}: already exists. Name another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path in WORKFLOW_PATHS:
        if (source / path).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source / path, directory / path, ignore=ignore)
        else:
            shutil.copyfile(source / path, directory / path)
