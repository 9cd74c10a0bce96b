import ast
from pathlib import Path

import hepgof

LAYERS = [
    {"cli"},
    {"reporting"},
    {"plot", "saving"},
    {"methods"},
    {"toys"},
    {"builders", "fitting"},
    {"models"},
    {"identity", "destinations"},
    {"shapes", "stats", "axes", "tables", "typesetting", "files", "examples"},
    {"expressions"},
    {"parameters", "compiled", "packs", "arrays", "errors"},
]


def test_imports_point_down_the_layers():
    root, level = (
        Path(hepgof.__file__).parent,
        {name: i for i, names in enumerate(LAYERS) for name in names},
    )
    for path in root.rglob("*.py"):
        own = level.get(path.relative_to(root).parts[0].removesuffix(".py"), 0)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hepgof."):
                assert level[node.module.split(".")[1]] >= own, f"{path.name} imports {node.module}"
