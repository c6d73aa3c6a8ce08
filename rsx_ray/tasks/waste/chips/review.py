"""What the review page asks of a set: its sites, their pictures, and saving decisions."""

import json
import threading
from collections import Counter
from importlib.resources import files
from typing import Any

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.tiles import png
from rsx_ray.tasks.waste.chips.folder import OWN_FILE, Contents, read_legend, write_candidates
from rsx_ray.tasks.waste.sets import KEEP, REJECT, read_chip, site_decisions
from rsx_ray.tasks.waste.tables import MANIFEST, Row, read_table, write_table

_PAGE = {
    "/": ("review.html", "text/html; charset=utf-8"),
    "/review.js": ("review.js", "text/javascript; charset=utf-8"),
    "/review.css": ("review.css", "text/css; charset=utf-8"),
}
_JSON = "application/json"


class Review:
    """The manifest is the only state. It is read again whenever something else has changed it."""

    def __init__(self, folder: str) -> None:
        self._folder, self._path = folder, f"{folder}/{MANIFEST}"
        self._lock, self._seen = threading.Lock(), ""
        self._rows: list[Row] = []
        self._decisions: dict[str, str] = {}
        read_legend(folder)
        self._refresh()
        if not self._decisions:
            raise RsxError(f"{self._path}: lists no site to review. Run `rsx waste chips` first.")
        storage.require_writable(folder)

    def route(self, method: str, path: str, body: bytes) -> tuple[str, bytes] | None:
        if method == "POST":
            return (_JSON, self._decide(body)) if path == "/decisions" else None
        if path in _PAGE:
            name, kind = _PAGE[path]
            return kind, files(__package__).joinpath(name).read_bytes()
        if path == "/sites":
            return _JSON, json.dumps(self._listing()).encode()
        if not OWN_FILE.fullmatch(path[1:]) or not storage.exists(self._folder + path):
            return None
        if path.endswith(".jpg"):
            return "image/jpeg", storage.read_bytes(self._folder + path)
        return "image/png", png(read_chip(self._folder + path)[..., ::-1])

    def finish(self) -> dict[str, int]:
        """Copy the decisions to the candidates' outlines, and count them."""
        with self._lock:
            sites = Contents.read(self._folder).sites.values()
            write_candidates(self._folder, sites)
        return tally([site.decision for site in sites])

    def _refresh(self) -> None:
        if (seen := storage.fingerprint(self._path)) != self._seen:
            rows = read_table(self._path)
            self._rows, self._decisions, self._seen = rows, site_decisions(rows), seen

    def _listing(self) -> dict[str, Any]:
        sites: dict[str, dict[str, Any]] = {}
        with self._lock:
            self._refresh()
            for row in self._rows:
                if name := row.text("site"):
                    numbers = ("score", "site_area_m2", "site_lon", "site_lat")
                    own = sites.setdefault(name, {key: row.number(key) for key in numbers})
                    own |= {"site": name, "label": row.text("label"), "view": row.text("view")}
                    own["decision"] = self._decisions[name]
                    own.setdefault("chips", []).append(row.text("file"))
        legend = list(read_legend(self._folder).items())
        return {"folder": self._folder, "legend": legend, "sites": list(sites.values())}

    def _decide(self, body: bytes) -> bytes:
        """Save the changes whose `previous` decision still holds, and return every decision."""
        changes = _parse_changes(body)
        with self._lock:
            self._refresh()
            decisions = dict(self._decisions)
            for site in changes.keys() & decisions.keys():
                if changes[site].get("previous", decisions[site]) == decisions[site]:
                    decisions[site] = changes[site]["decision"]
            rows = [r.cells | {"decision": decisions.get(r.text("site"), "")} for r in self._rows]
            write_table(self._path, rows)
            self._decisions, self._seen = decisions, storage.fingerprint(self._path)
        if gone := changes.keys() - decisions.keys():
            raise RsxError(f"Site {min(gone)} is no longer in the set. Reload the page.")
        return json.dumps(decisions).encode()


def _parse_changes(body: bytes) -> dict[str, dict[str, Any]]:
    """Each site has a decision, or an object with a `decision` and the `previous` one."""
    try:
        request = json.loads(body)
    except ValueError:
        request = None
    if isinstance(request, dict):
        changes = {
            site: change if isinstance(change, dict) else {"decision": change}
            for site, change in request.items()
        }
        if all(change.get("decision") in (KEEP, REJECT, "") for change in changes.values()):
            return changes
    raise RsxError(f'Send an object from sites to "{KEEP}", "{REJECT}" or "".')


def tally(decisions: list[str]) -> dict[str, int]:
    counts = Counter(decisions)
    return {"kept": counts[KEEP], "rejected": counts[REJECT], "undecided": counts[""]}
