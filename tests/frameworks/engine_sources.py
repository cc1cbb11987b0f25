"""What a serving engine accepts, read from its source. Nothing of the engine is imported, so no GPU is needed."""

import argparse
import ast
import re
from pathlib import Path
from typing import Any, NoReturn

KEPT_KEYWORDS = ("action", "nargs", "choices")
TYPES = {"int": int, "float": float, "str": str}


class Refused(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(allow_abbrev=False, add_help=False, conflict_handler="resolve")

    def error(self, message: str) -> NoReturn:
        raise Refused(message)


class Source:
    """The assignments, classes and flags of some files."""

    def __init__(self, *paths: Path) -> None:
        trees = [ast.parse(path.read_text()) for path in paths]
        self.names = {
            ast.unparse(node.targets[0]): node.value
            for tree in trees
            for node in tree.body
            if isinstance(node, ast.Assign)
        }
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self.classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
        self.flags = [
            node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument"
        ]

    def fields(self, name: str) -> dict[str, ast.expr]:
        body = self.classes[name].body
        return {ast.unparse(node.target): node.annotation for node in body if isinstance(node, ast.AnnAssign)}

    def values(self, node: ast.AST) -> list[Any]:
        """The types and constants that an annotation or a list allows, through any names that stand for others."""
        if isinstance(node, ast.Constant):
            return [] if node.value is None else [node.value]
        if isinstance(node, ast.Name):
            if node.id in self.names:
                return self.values(self.names[node.id])
            return [{**TYPES, "bool": bool}[node.id]] if node.id in (*TYPES, "bool") else []
        return [value for child in ast.iter_child_nodes(node) for value in self.values(child)]

    def keywords_for(self, annotation: ast.expr) -> dict[str, Any]:
        """vLLM makes a flag from the type of a field, by these rules."""
        values = self.values(annotation)
        if bool in values:
            return {"action": argparse.BooleanOptionalAction}
        if values and all(isinstance(value, str) for value in values):
            return {"choices": values}
        return {"type": next((kind for kind in (str, float, int) if kind in values), str)}

    def parser(self, fields: dict[str, ast.expr]) -> Parser:
        """`fields` gives the types of the flags that are declared only by their names."""
        parser = Parser()
        for call in self.flags:
            # The routers' flags begin with a prefix that is empty when they are run alone.
            names = [ast.unparse(name).lstrip("f").strip("'").replace("{prefix}", "") for name in call.args]
            if not all(re.fullmatch(r"--?[\w-]+", name) for name in names):
                continue
            field = names[0].lstrip("-").replace("-", "_")
            is_from_field = field in fields and any(keyword.arg is None for keyword in call.keywords)
            keywords = self.keywords_for(fields[field]) if is_from_field else {}
            for keyword in call.keywords:
                values = self.values(keyword.value)
                if keyword.arg in (*KEPT_KEYWORDS, "type") and values:
                    keywords[keyword.arg] = values if keyword.arg == "choices" else values[0]
            parser.add_argument(*names, **keywords)
        return parser
