"""python -m rsx_ray.tasks.reference FOLDER: write each task's config reference, from its schema."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rsx_ray.tasks.base import get_task, task_names

Schema = dict[str, Any]
_LIMITS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "to",
    "exclusiveMaximum": "below",
    "multipleOf": "in steps of",
}
_HEADER = "| Key | Default | Meaning | Range |\n|---|---|---|---|\n"


def page(task: str) -> str:
    schema = get_task(task).Config.model_json_schema()
    sections = defaultdict(list)
    for key, row in _rows(schema, schema["$defs"], "", set()):
        sections[key.partition(".")[0] if "." in key else "General"].append(
            f"| `{key}` | {row} |\n"
        )
    tables = (f"## {name}\n\n{_HEADER}{''.join(rows)}" for name, rows in sections.items())
    lead = f"Every key of a [config](config.md) with `task: {task}`. `make docs` writes this page."
    return "\n".join([f"# Config: {task}\n", f"{lead}\n", *tables])


def _rows(
    schema: Schema, definitions: Schema, prefix: str, listed: set[str]
) -> Iterator[tuple[str, str]]:
    for name, its in schema["properties"].items():
        key, (kind, *_) = prefix + name, its.get("anyOf", [its])
        inner = kind.get("items", kind).get("$ref", "").rpartition("/")[2]
        if "$ref" not in its:
            default = (
                "required" if name in schema.get("required", ()) else _text(its.get("default"))
            )
            limits = (f"{word} {kind[limit]:g}" for limit, word in _LIMITS.items() if limit in kind)
            yield key, f"{default} | {its['description']} | {' '.join(limits)}"
        if inner and inner not in listed:
            listed.add(inner)
            within = f"{key}.N." if "items" in kind else f"{key}."
            yield from _rows(definitions[inner], definitions, within, listed)


def _text(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return ""
    return f"`{yaml.safe_dump([value], default_flow_style=True, width=999).strip()[1:-1]}`"


if __name__ == "__main__":
    for each in task_names():
        Path(sys.argv[1], f"config-{each}.md").write_text(page(each), "utf-8")
