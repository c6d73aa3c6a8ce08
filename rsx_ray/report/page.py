"""A report: its layers and facts, as one page and the files that it loads."""

import base64
import hashlib
import json
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import storage
from rsx_ray.report.files import NAME, TYPES, Layer, script_json
from rsx_ray.report.styles import STYLES

FORMAT_VERSION = 1
PAGE = "report.html"
ONE_FILE_BYTES = 2**23  # a report with no more data than this holds it in its page
MAX_INPUTS = 8
_DATA = re.compile(rb'<script id="rsx-report" type="application/json">([^<]*)</script>')
_NOTES = ".report.json"


def files_folder(page: str) -> str:
    """Named as browsers name the folder beside a page that they save."""
    return f"{posixpath.splitext(page)[0]}_files"


FILES = files_folder(PAGE)


@dataclass
class Report:
    layers: list[Layer] = field(default_factory=list)
    ground: list[dict[str, Any]] = field(default_factory=list)
    """Each connected piece of mapped ground: its `crs`, `wkt`, and `box` on the map."""
    cards: list[dict[str, Any]] = field(default_factory=list)
    """Each a `title`, and `sections` of named values."""
    files: dict[str, bytes | str] = field(default_factory=dict)
    """By name, each file's content or path."""

    @classmethod
    def of(cls, layers: list[Layer], folder: str, **facts: Any) -> Report:
        """With the layers' files in `folder`."""
        chunks = (c for layer in layers for level in layer["levels"] for c in level["chunks"])
        names = (chunk["file"] for chunk in chunks if re.fullmatch(NAME, chunk["file"]))
        return cls(layers, files={name: f"{folder}/{name}" for name in names}, **facts)

    @classmethod
    def read(cls, page: str) -> Report:
        found = _DATA.search(storage.read_bytes(page))
        try:
            data = json.loads(found[1] if found else "")
            if data["format_version"] != FORMAT_VERSION:
                raise RsxError(f"{page}: is of another format version. Upgrade rsx-ray.")
            facts = {name: data[name] for name in ("ground", "cards")}
            report = cls.of(data["layers"], files_folder(page), **facts)
            report.files |= {name: base64.b64decode(text) for name, text in data["held"].items()}
        except (ValueError, KeyError) as error:
            raise RsxError(f"{page}: is damaged. Run the extraction again.") from error
        return report

    @classmethod
    def joined(cls, reports: Iterable[Report]) -> Report:
        whole = cls()
        for report in reports:
            whole.layers += [layer for layer in report.layers if layer not in whole.layers]
            whole.ground += report.ground
            whole.cards += report.cards
            whole.files |= report.files
        return whole

    def content(self, name: str) -> bytes:
        source = self.files[name]
        return source if isinstance(source, bytes) else storage.read_bytes(source)

    def html(self, folder: str, held: Mapping[str, bytes]) -> bytes:
        """The page loads from `folder` the files that are not `held` in it."""
        leaflet, ours = (
            resources.files("xstatic.pkg.leaflet") / "data",
            resources.files(__package__),
        )
        library = (leaflet / "leaflet.js").read_text("utf-8").partition("//# sourceMappingURL")[0]
        scripts = [(ours / name).read_text("utf-8") for name in ("drawing.js", "page.js")]
        script = "\n".join([library, *scripts])
        data = {
            "format_version": FORMAT_VERSION,
            "styles": {kind: asdict(style) for kind, style in STYLES.items()},
            "layers": self.layers,
            "ground": self.ground,
            "cards": self.cards,
            "folder": quote(folder, errors="surrogateescape"),
            "types": TYPES,
            "held": {name: base64.b64encode(content).decode() for name, content in held.items()},
        }
        page = Template((ours / "page.html").read_text("utf-8")).substitute(
            style="".join(
                f.read_text("utf-8") for f in (leaflet / "leaflet.css", ours / "page.css")
            ),
            data=script_json(data),
            script=script,
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return page.encode()

    def save(self, page: Path) -> None:
        """Into a scratch folder, which may have some of the files in place already."""
        folder = Path(files_folder(str(page)))
        folder.mkdir(exist_ok=True)
        for name in self.files:
            if not (folder / name).exists():
                (folder / name).write_bytes(self.content(name))
        held = {}
        if sum(file.stat().st_size for file in folder.iterdir()) <= ONE_FILE_BYTES:
            held = {name: (folder / name).read_bytes() for name in self.files}
            shutil.rmtree(folder)
        page.write_bytes(self.html(folder.name, held))

    def route(self, method: str, path: str, body: bytes) -> tuple[str, bytes] | None:
        """For `server.serving`."""
        if path == "/":
            return "text/html; charset=utf-8", self.html(FILES, {})
        name = path.removeprefix(f"/{FILES}/")
        return (TYPES[storage.suffix(name)], self.content(name)) if name in self.files else None


def is_report(page: str) -> bool:
    return bool(_DATA.search(storage.read_bytes(page)))


def begin(draft: Path, layers: list[Layer], ground: list[dict[str, Any]]) -> None:
    """Note a merge's layers for `finish`, since the page also shows how long the merge took."""
    (draft / _NOTES).write_text(json.dumps([layers, ground]))


def finish(draft: Path, run: Mapping[str, Any]) -> None:
    """Write the page, if the merge began one."""
    if (draft / _NOTES).exists():
        layers, ground = json.loads((draft / _NOTES).read_text())
        (draft / _NOTES).unlink()
        Report.of(layers, str(draft / FILES), ground=ground, cards=[card(run)]).save(draft / PAGE)


def card(run: Mapping[str, Any]) -> dict[str, Any]:
    """What the page says of a run. Of its inputs it has the names, and no folder or bucket."""
    model, inputs = run["settings"]["model"], run["inputs"]
    names = [redact(posixpath.basename(path)) for path in inputs[:MAX_INPUTS]]
    names += [f"and {len(inputs) - MAX_INPUTS:,} more"] * (len(inputs) > MAX_INPUTS)
    tiles = {"tiles": run["tiles"]["total"], "tiles reused": run["tiles"]["reused"]}
    about = {"resolution_m": model["resolution_m"]}
    sections = {
        "": run["summary"],
        "Dropped by filters": run.get("dropped"),
        "Timings": {"started": run["started"], **tiles, **run["timings"]},
        "Inputs": names,
        "Model": about | {"credit": redact(str(model.get("training", {}).get("credit") or "none"))},
        "The model's scores on its own validation data": model.get("scores"),
    }
    sections = {name: values for name, values in sections.items() if values or not name}
    return {
        "title": model["task"],
        "notices": list(map(redact, run.get("notices", ()))),
        "sections": json.loads(json.dumps(sections), parse_constant=str),
    }


def remove_unused(page: str, used: Iterable[str]) -> None:
    """Remove the files that earlier reports left beside a page."""
    folder = files_folder(page)
    stale = {name for name in storage.names_in(folder) if re.fullmatch(NAME, name)} - set(used)
    if stale:
        storage.remove_files(folder, stale)
