"""Imports point one way, and each package keeps to the public names of the others."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "kernstat"
# Each may import only those before it, even for annotations.
LAYERS = [
    *("sizes", "tuning", "exceptions", "common", "storage", "smoothers", "inference", "selection"),
    *("data", "report", "regression", "density", "discontinuity"),
    *("sklearn", "seaborn", "plotnine", "__init__"),
]
# Tables and plots get a view, and not the things that it is computed from.
HIDDEN_FROM_REPORT = {"inference", "selection"}
# The packages that may not ask which subclass of a protocol they hold.
PROTOCOLS = {
    "Fit": ("inference", "regression.results", "regression.plots", "report"),
    "Smoother": ("inference", "regression.results", "regression.plots", "report"),
    "Window": ("regression.results", "regression.plots", "report"),
}
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE


def names_in(node):
    """The identifiers in an expression."""
    return set(re.findall(r"\w+", ast.unparse(node)))


class Source:
    """Modules, by their path within the package. Each rule yields what breaks it."""

    def __init__(self, texts):
        self.modules, self.by_kind = set(), defaultdict(list)
        for path, text in texts.items():
            self.modules.add(module := path.removesuffix(".py").replace("/", "."))
            for node in ast.walk(ast.parse(text)):
                self.by_kind[type(node)].append((module, module.split(".")[0], node))

    def nodes(self, *kinds):
        return [found for kind in kinds for found in self.by_kind[kind]]

    def imports(self):
        """Yield the importer, its layer and the parts of the full name of what it imports."""
        for module, layer, node in self.nodes(ast.Import, ast.ImportFrom):
            start = [getattr(node, "module", None) or ""]
            if level := getattr(node, "level", 0):
                start = ["kernstat", *module.split(".")[:-level], *start]
            for alias in node.names:
                yield module, layer, ".".join(filter(None, [*start, alias.name])).split(".")

    def own_imports(self):
        """Yield the importer, its layer, the module imported and the name taken from it."""
        for module, layer, (library, *parts) in self.imports():
            if library == "kernstat":
                prefixes = [parts[:count] for count in range(len(parts), -1, -1)]
                files = (".".join(each + end) for each in prefixes for end in ([], ["__init__"]))
                yield module, layer, next(name for name in files if name in self.modules), parts

    def layers(self):
        for module, layer, target, _ in self.own_imports():
            allowed = set(LAYERS[: LAYERS.index(layer) + 1])
            if target.split(".")[0] not in allowed - (
                HIDDEN_FROM_REPORT if layer == "report" else set()
            ):
                yield f"{module} imports {target}"

    def libraries(self):
        for module, layer, (library, *_) in self.imports():
            early = library == "pandas" and LAYERS.index(layer) < LAYERS.index("data")
            if early or (library == "patsy" and layer != "data"):
                yield f"{module} imports {library}"

    def cycles(self):
        graph = graphlib.TopologicalSorter()
        for module, _, target, _ in self.own_imports():
            graph.add(module, target)
        try:
            graph.prepare()
        except graphlib.CycleError as error:
            yield " <- ".join(error.args[1])

    def private_imports(self):
        for module, layer, target, parts in self.own_imports():
            if target.split(".")[0] != layer and any(map(is_private, parts)):
                yield f"{module} imports {'.'.join(parts)}"

    def private_attributes(self):
        """An attribute's owner is not known, so go by where its name is defined."""
        homes, reads = defaultdict(set), []
        for module, _, node in self.nodes(ast.ClassDef):
            for item in node.body:
                targets = getattr(item, "targets", [getattr(item, "target", None)])
                names = [name for target in targets if target for name in names_in(target)]
                for name in [*names, getattr(item, "name", "")]:
                    homes[name].add(module)
        for module, layer, node in self.nodes(ast.Attribute):
            on_self = ast.unparse(node.value) in ("self", "cls", "super()")
            if on_self and isinstance(node.ctx, ast.Store):
                homes[node.attr].add(module)
            reads.append((module, layer, node.attr, on_self))
        for module, layer, node in self.nodes(ast.Call):
            if ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
                reads.append((module, layer, str(getattr(node.args[1], "value", "")), False))
        for module, layer, name, on_self in reads:
            layers = {home.split(".")[0] for home in homes[name]}
            # A name that several packages use must come from the very module that reads it.
            own = layer in layers if on_self else layers == {layer} or module in homes[name]
            if is_private(name) and layers and not own:
                yield f"{module} reads {name}"

    def banned_names(self):
        for module, _, node in self.nodes(ast.Call):
            if ast.unparse(node) in ("locals()", "vars()"):
                yield f"{module} calls locals()"
        # That of functools holds one lock for a whole class on Python 3.11.
        used = [(module, ".".join(parts)) for module, _, parts in self.imports()]
        used += [(module, ast.unparse(node)) for module, _, node in self.nodes(ast.Attribute)]
        yield from (f"{m} uses {name}" for m, name in used if name == "functools.cached_property")

    def subclasses(self, base):
        for _, _, node in self.nodes(ast.ClassDef):
            if any(base in names_in(each) for each in node.bases):
                yield node.name
                yield from self.subclasses(node.name)

    def class_checks(self):
        for base, layers in PROTOCOLS.items():
            concrete = set(self.subclasses(base))
            for module, _, node in self.nodes(ast.Call, ast.Compare, ast.MatchClass):
                if module.startswith(layers) and (asked := concrete & classes_asked(node)):
                    yield f"{module} asks for {', '.join(sorted(asked))}"


def classes_asked(node):
    if isinstance(node, ast.MatchClass):
        return names_in(node.cls)
    if isinstance(node, ast.Compare):
        return names_in(node) if ast.unparse(node).startswith("type(") else set()
    asks = ast.unparse(node.func) in ("isinstance", "issubclass")
    return names_in(node.args[1]) if asks else set()


KINDS = """
class Fit: _hidden = 1
class Linear(Fit): ...
class Residual(Linear): ...
"""
# For each rule, files that break it.
FAULTS = [
    (
        "layers",
        {"inference/b.py": "if TYPE_CHECKING:\n from kernstat.regression.results.c import C"},
    ),
    ("layers", {"inference/b.py": "from ..regression.results import c"}),
    ("layers", {"report/b.py": "from kernstat.inference.a import Fit"}),
    ("libraries", {"inference/b.py": "import pandas as pd"}),
    ("libraries", {"regression/b.py": "from patsy import dmatrix"}),
    (
        "cycles",
        {
            "regression/results/b.py": "import kernstat.regression.results.c",
            "regression/results/c.py": "from . import b",
        },
    ),
    ("private_imports", {"regression/results/c.py": "from kernstat.inference.a import _helper"}),
    ("private_attributes", {"regression/results/c.py": "fit._hidden"}),
    ("private_attributes", {"regression/results/c.py": "getattr(fit, '_hidden')"}),
    (
        "private_attributes",
        {"regression/results/c.py": "class C(Fit):\n def f(self): self._hidden"},
    ),
    (
        "private_attributes",
        {"regression/results/b.py": "class B: _hidden = 2", "regression/results/c.py": "f._hidden"},
    ),
    ("banned_names", {"regression/results/c.py": "named = locals()"}),
    ("banned_names", {"regression/results/c.py": "from functools import cached_property"}),
    ("banned_names", {"regression/results/c.py": "@functools.cached_property\ndef f(): ..."}),
    ("class_checks", {"inference/b.py": "isinstance(fit, int | Residual)"}),
    ("class_checks", {"regression/results/c.py": "type(fit) is Linear"}),
]


@pytest.fixture(scope="module")
def package():
    paths = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    return Source({name: path.read_text(encoding="utf-8") for name, path in paths.items()})


@pytest.mark.parametrize("rule", dict(FAULTS))
def test_the_package_keeps_the_rule(package, rule):
    assert sorted(set(getattr(package, rule)())) == []


@pytest.mark.parametrize("base", PROTOCOLS)
def test_the_protocols_still_have_these_names(package, base):
    assert list(package.subclasses(base))


@pytest.mark.parametrize(("rule", "files"), FAULTS)
def test_a_rule_finds_its_fault(rule, files):
    sound = {"__init__.py": "", "inference/a.py": KINDS, "regression/results/c.py": ""}
    assert not list(getattr(Source(sound), rule)())
    assert list(getattr(Source(sound | files), rule)())
