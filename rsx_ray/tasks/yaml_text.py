"""YAML as people write it: numbers mean what they look like, and no key is silently lost."""

import re
from typing import Any

import yaml

from rsx_ray.errors import RsxError

_INT, _FLOAT, _TIME = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "timestamp"))
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_FIXES = {
    "\t": "Indent with spaces, not tabs.",
    _NO_BREAK_SPACE: "It has a no-break space, as copied from a web page: type a plain one.",
    "\\": "Write paths with /, or in single quotes.",
    "```": "Remove the line of backticks.",
    "*": "Put a glob that starts with * in quotes.",
}


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would read 0100 as 64, 1:30 as 90, 1e4 as text and a folder 2024-03-14 as a date."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?[0-9][0-9_]*", value):
            return _INT
        if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+", value):
            return _FLOAT
        is_text = tag in (_INT, _TIME) or (tag == _FLOAT and ":" in value)
        return self.DEFAULT_SCALAR_TAG if is_text else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines and key.value != "<<":
                problem = f"{key.value} is also on line {lines[key.value]}. Join the two"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if _NO_BREAK_SPACE in key.value:
                raise yaml.MarkedYAMLError(problem="a key is misspelt", problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return node


_Loader.add_constructor(_INT, lambda _, node: int(node.value.replace("_", "")))


def parse(text: bytes | str, name: str) -> Any:
    """The value of a YAML document. `name` is for messages."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        # A slip often shows only on the next line.
        line = "".join((mark.buffer or "").splitlines()[max(mark.line - 1, 0) : mark.line + 1])
        fix = next((f" {fix}" for sign, fix in _FIXES.items() if sign in line), "")
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise RsxError(f"{name}: is not valid YAML: line {mark.line + 1}: {cause}.{fix}") from error
    except yaml.reader.ReaderError as error:
        raise RsxError(f"{name}: is not valid YAML ({error.reason}). Save it as UTF-8.") from error
    except ValueError as error:  # a tag such as !!int on a word
        raise RsxError(f"{name}: is not valid YAML: {error}.") from error
