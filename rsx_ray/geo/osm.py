"""Rewrite Overpass API exports and editors' files as the OSM XML that GDAL reads completely.

GDAL needs nodes, ways and relations in that order. It ignores the coordinates that `out geom`
puts inside ways and relations, reads deleted objects, and has no driver for Overpass JSON.
"""

import json
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

OSM_SUFFIXES = frozenset({".pbf", ".osm"})
_GENERIC_SUFFIXES = frozenset({".json", ".xml", ""})
_HEADER_BYTES = 1024
_XML_HEADER = re.compile(rb"<osm[\s>]")
_JSON_HEADER = re.compile(rb'\W*\{(?!.*"features").*"elements"\s*:\s*\[', re.DOTALL)
_UNSUPPORTED_XML = (rb"action=.delete", rb"visible=.false", rb"<nd [^>]*lat=", rb"<remark")

type Element = dict[str, Any]
"""A node, way or relation in the structure of Overpass JSON."""
type Position = tuple[float, float]


def is_osm_file(path: str) -> bool:
    """Whether `path` holds OpenStreetMap data, by its suffix or else by its header."""
    if storage.suffix(path) not in _GENERIC_SUFFIXES:
        return storage.suffix(path) in OSM_SUFFIXES
    with storage.local_copy(path) as local_path:
        header = _read_header(local_path)
    return bool(_XML_HEADER.search(header) or _JSON_HEADER.match(header))


@contextmanager
def normalize_osm(path: str, local_path: str) -> Iterator[str]:
    """Yield `local_path`, or a rewritten copy if GDAL would misread it. Errors name `path`."""
    if not _needs_rewrite(local_path):
        yield local_path
        return
    is_json = _JSON_HEADER.match(_read_header(local_path))
    elements = _parse_json(local_path) if is_json else _parse_xml(local_path)
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "normalized.osm")
        with output_path.open("w", encoding="utf-8") as file:
            try:
                file.writelines(_format_xml(path, _index_elements(path, elements)))
            except ElementTree.ParseError as error:
                raise ValueError(str(error)) from error
            except (KeyError, TypeError, AttributeError) as error:
                raise ValueError(f"an OSM element is malformed: {error!r}") from error
        yield str(output_path)


def _read_header(local_path: str) -> bytes:
    if not os.path.isfile(local_path):
        return b""
    with open(local_path, "rb") as file:
        return file.read(_HEADER_BYTES)


def _needs_rewrite(local_path: str) -> bool:
    if storage.suffix(local_path) != ".osm":
        return storage.suffix(local_path) != ".pbf" and is_osm_file(local_path)
    header = _read_header(local_path)
    if not _XML_HEADER.search(header):
        return bool(_JSON_HEADER.match(header))
    with open(local_path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        last_node = text.rfind(b"<node ")
        return (
            last_node < 0
            or 0 <= text.find(b"<way ") < last_node
            or 0 <= text.find(b"<relation ") < max(text.rfind(b"<way "), last_node)
            or any(re.search(pattern, text) for pattern in _UNSUPPORTED_XML)
        )


def _parse_json(local_path: str) -> Iterator[Element]:
    document = json.loads(Path(local_path).read_bytes())
    yield {"type": "remark", "text": document.get("remark", "")}
    yield from document["elements"]


def _parse_xml(local_path: str) -> Iterator[Element]:
    for _, item in ElementTree.iterparse(local_path):
        if item.tag == "remark":
            yield {"type": "remark", "text": item.text or ""}
        elif item.tag in ("node", "way", "relation"):
            element: Element = {"type": item.tag, **item.attrib}
            if item.tag != "node":
                element["tags"] = {tag.attrib["k"]: tag.attrib["v"] for tag in item.findall("tag")}
                element["geometry"] = [node.attrib for node in item.findall("nd")]
                element["members"] = [
                    {**member.attrib, "geometry": [node.attrib for node in member.findall("nd")]}
                    for member in item.findall("member")
                ]
            yield element
            item.clear()


def _index_elements(path: str, elements: Iterator[Element]) -> dict[str, dict[int, Any]]:
    """Return node positions, ways and relations by type and id, without the deleted ones."""
    index: dict[str, dict[int, Any]] = {"node": {}, "way": {}, "relation": {}}
    for element in elements:
        element_type = element["type"]
        if element_type == "remark" and "error" in element["text"]:
            raise RsxError(
                f"{path}: the Overpass query failed ({element['text'].strip()[:200]}), so the "
                "export is incomplete. Run it again with a longer timeout or a smaller area."
            )
        if element_type not in index:
            continue
        element_id = int(element["id"])
        if element.get("action") == "delete" or element.get("visible") in ("false", False):
            index[element_type].pop(element_id, None)
        elif element_type == "node":
            if position := _get_position(element):
                index["node"][element_id] = position
        else:
            # `out body; >; out skel;` repeats objects without their tags.
            merged = index[element_type].setdefault(element_id, {})
            merged.update((key, value) for key, value in element.items() if value)
    for relation in index["relation"].values():
        for member in relation.get("members", ()):
            if member["type"] == "way" and member.get("geometry"):
                way = index["way"].setdefault(int(member["ref"]), {})
                way.setdefault("geometry", member["geometry"])
    return index


def _get_position(node: Element | None) -> Position | None:
    return (float(node["lon"]), float(node["lat"])) if node and "lat" in node else None


def _split_way(way: Element, nodes: dict[int, Position]) -> list[list[Position]]:
    """Return the runs of located nodes. `out geom(bbox)` omits the coordinates outside the box."""
    vertices = way.get("geometry") or [{"ref": node_id} for node_id in way.get("nodes", ())]
    positions = (
        _get_position(vertex) or (nodes.get(int(vertex.get("ref", 0))) if vertex else None)
        for vertex in vertices
    )
    runs = (list(filter(None, run)) for _, run in groupby(positions, bool))
    return [run for run in runs if len(run) > 1]


def _format_tags(element: Element) -> str:
    tags = element.get("tags", {}).items()
    return "".join(f"<tag k={quoteattr(key)} v={quoteattr(str(value))}/>" for key, value in tags)


def _format_xml(path: str, index: dict[str, dict[int, Any]]) -> Iterator[str]:
    runs = {way_id: _split_way(way, index["node"]) for way_id, way in index["way"].items()}
    if runs and not any(runs.values()):
        raise RsxError(
            f"{path}: none of its {len(runs):,} ways has coordinates. "
            "End the Overpass query with `out geom;`."
        )
    positions = dict.fromkeys(xy for way in runs.values() for run in way for xy in run)
    node_ids = {position: node_id for node_id, position in enumerate(positions, 1)}
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<osm version="0.6">\n'
    for (lon, lat), node_id in node_ids.items():
        yield f'<node id="{node_id}" lat="{lat:.7f}" lon="{lon:.7f}"/>\n'
    unused_id = max([0, *runs])
    for way_id, way_runs in runs.items():
        tags = _format_tags(index["way"][way_id])
        for run_index, run in enumerate(way_runs):
            unused_id += 1
            references = "".join(f'<nd ref="{node_ids[position]}"/>' for position in run)
            yield f'<way id="{unused_id if run_index else way_id}">{references}{tags}</way>\n'
    for relation_id, relation in index["relation"].items():
        members = "".join(
            f'<member type="way" ref="{int(m["ref"])}" role={quoteattr(m.get("role", ""))}/>'
            for m in relation.get("members", ())
            if m["type"] == "way"
        )
        yield f'<relation id="{relation_id}">{members}{_format_tags(relation)}</relation>\n'
    yield "</osm>\n"
