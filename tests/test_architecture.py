"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "kernstat"
# Each may import only those before it.
LAYERS = [
    *("lazy", "sizes", "tuning"),
    *("arrays", "exceptions", "validation", "progress", "parallel", "kernels", "storage"),
    *("smoothers", "fits", "inference", "selection"),
    *("data", "report", "results", "models", "sklearn"),
]
FILES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imported(node):
    """The modules imported when the code runs, which leaves out those for annotations."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_a_layer_imports_only_those_below_it(path):
    layer = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    names = [name.split(".") for name in imported(ast.parse(path.read_text(encoding="utf-8")))]
    assert {name[1] for name in names if name[0] == "kernstat"} <= set(LAYERS[: layer + 1])
    libraries = {name[0] for name in names}
    assert "pandas" not in libraries or layer >= LAYERS.index("data")
    assert "patsy" not in libraries or layer == LAYERS.index("data")
