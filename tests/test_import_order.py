"""The layering in docs/design.md, checked on the syntax trees of the package's modules."""

import ast
import importlib.util
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "vdpcr"
SNAKEFILE_ROW_COUNT = 4
"""The rows of the layout table that the Snakefile imports."""
SNAKEFILE_LIBRARIES = {"vdpcr", "yaml", "jsonschema", *sys.stdlib_module_names}
MAX_WORKFLOW_FUNCTIONS = 15
PRIVATE_TORCH_PATTERN = re.compile(r"torch\.ops\b|torch(\.\w+)*\._(?!_\w+__\b)")


def read_layout_rows():
    """The names of the modules and packages in each row of the layout table."""
    section = (ROOT / "docs/design.md").read_text("utf-8").split("## Layout")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [re.findall(r"`(\w+)(?:\.py|/)`", cell) for cell in cells]


LAYOUT_ROWS = read_layout_rows()
LAYERS = [*(name for row in LAYOUT_ROWS for name in row), "__init__", "__main__"]


@pytest.fixture(scope="module")
def syntax_trees():
    """By each module's path in the package."""
    paths = sorted(PACKAGE.rglob("*.py"))
    return {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in paths}


def get_layer(path):
    return path.parts[0].removesuffix(".py")


def get_imported_layer(name):
    """`name` starts with `vdpcr`. A name that is not a submodule comes from `__init__.py`."""
    submodule = name.partition(".")[2].partition(".")[0]
    return submodule if submodule in LAYERS else "__init__"


def walk_runtime_nodes(node):
    """Like `ast.walk`, without the body of `if TYPE_CHECKING`."""
    yield node
    is_guard = isinstance(node, ast.If) and re.fullmatch(
        r"(typing\.)?TYPE_CHECKING", ast.unparse(node.test)
    )
    for child in node.orelse if is_guard else ast.iter_child_nodes(node):
        yield from walk_runtime_nodes(child)


def iterate_imports(path, tree):
    """Yield the absolute dotted name of each import, with the local name that is bound to it."""
    package = ".".join(["vdpcr", *path.parent.parts])
    for node in walk_runtime_nodes(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname or alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{module}.{alias.name}", alias.asname or alias.name


def list_imports(syntax_trees):
    return [
        (path, name)
        for path, tree in syntax_trees.items()
        for name, _ in iterate_imports(path, tree)
    ]


def uses_private_torch_api(path, tree):
    full_names = {local_name: name for name, local_name in iterate_imports(path, tree)}
    names = list(full_names.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, attributes = ast.unparse(node).partition(".")
            names.append(f"{full_names.get(root, root)}.{attributes}")
    return any(map(PRIVATE_TORCH_PATTERN.match, names))


def test_layout_table_lists_every_top_level_module_once(syntax_trees):
    assert sorted(LAYERS) == sorted(set(map(get_layer, syntax_trees)))


def test_modules_import_only_from_earlier_layers(syntax_trees):
    violations = [
        f"{path} imports {name}"
        for path, name in list_imports(syntax_trees)
        if name.partition(".")[0] == "vdpcr"
        and LAYERS.index(get_imported_layer(name)) > LAYERS.index(get_layer(path))
    ]
    assert violations == []


def test_snakefile_layers_import_only_snakemake_dependencies(syntax_trees):
    layers = {name for row in LAYOUT_ROWS[:SNAKEFILE_ROW_COUNT] for name in row}
    violations = [
        f"{path} imports {name}"
        for path, name in list_imports(syntax_trees)
        if get_layer(path) in layers and name.partition(".")[0] not in SNAKEFILE_LIBRARIES
    ]
    assert violations == []


def test_tracking_and_catalogs_import_without_site_packages():
    """This also covers `vdpcr/__init__.py`, which every import of a submodule runs."""
    code = "import sys, vdpcr.experiments, vdpcr.tracking.trained_models; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=ROOT, text=True)
    packages = {name.partition(".")[0] for name in modules.split()}
    assert packages - sys.stdlib_module_names == {"vdpcr", "__main__"}


def test_package_does_not_import_snakemake(syntax_trees):
    imports = list_imports(syntax_trees)
    assert [str(path) for path, name in imports if name.startswith("snakemake")] == []


def test_private_torch_api_is_used_only_in_runtime(syntax_trees):
    paths = [str(path) for path, tree in syntax_trees.items() if uses_private_torch_api(path, tree)]
    assert paths == ["runtime.py"]


def test_workflow_function_count_is_within_limit():
    paths = [ROOT / "Snakefile", *(ROOT / "workflow").rglob("*.smk")]
    source = "\n".join(path.read_text("utf-8") for path in paths)
    assert 0 < len(re.findall(r"^\s*def \w+", source, re.MULTILINE)) <= MAX_WORKFLOW_FUNCTIONS
