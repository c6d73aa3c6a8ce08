// The map and its panel. All text from the data goes in through `element`, and so stays text.

const report = JSON.parse(document.getElementById("rsx-report").textContent);
const kinds = Object.keys(report.styles);
const finest = (layer) => layer.levels[0]?.pixel_m ?? 0;
const layers = report.layers
  .filter((layer) => layer.levels.length && (layer.count !== 0 || layer.kind !== "overpasses"))
  .sort((a, b) => kinds.indexOf(a.kind) - kinds.indexOf(b.kind) || finest(b) - finest(a));
const hidden = new Set(layers.some((layer) => layer.kind === "missed") ? ["density"] : []);
if (!report.cards.some((card) => card.notices?.length)) hidden.add("probability");
const LOADING_MS = 100; // chunks that arrive within this time are drawn together
const BADGES = 30;
const MARGIN = 0.15; // of the view, drawn around it

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);
const UNIT_NAMES = { m: "m", m2: "m²", km: "km", km2: "km²", s: "s", kmh: "km/h" };

/** A name and its value as people read them: `area_m2` and 1234.5 give "area" and "1,235 m²". */
function worded(name, value) {
  const unit = UNIT_NAMES[name.match(/_([a-z]+2?)$/)?.[1]];
  const label = (unit ? name.replace(/_[^_]+$/, "") : name).replaceAll("_", " ");
  const words = label.replace(/\b(apls|topo|f1|bce)\b/g, (word) => word.toUpperCase()).replace("c iou", "C-iou").replace("iou", "IoU").replace("polis", "PoLiS");
  if (typeof value !== "number" || /^[uv]$/.test(name)) return [words, String(value ?? "–")];
  const digits = Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 10 ? 1 : Math.abs(value) >= 1 ? 2 : 3;
  return [words, value.toLocaleString("en", { maximumFractionDigits: digits }) + (unit ? ` ${unit}` : "")];
}

function table(pairs) {
  const row = ([name, text]) =>
    element("tr", {}, element("th", {}, name), element("td", { className: text.length > 40 ? "long" : "" }, text));
  return element("table", {}, ...pairs.map((pair) => row(worded(...pair))));
}

// Places. Each box is moved by whole turns of the world to lie beside the first.

const boxes = report.ground.map((piece) => piece.box);
const allChunks = layers.flatMap((layer) => layer.levels.flatMap((level) => level.chunks));
for (const { box, corners } of allChunks) boxes.push(box, corners ?? []);
for (const xy of [...boxes, ...layers.flatMap((layer) => layer.ranked?.boxes ?? [])]) {
  const turns = Math.round(xy[0] - boxes[0][0]);
  for (let at = 0; at < xy.length; at += 2) xy[at] -= turns;
}

const crs = { ...L.CRS.EPSG3857, wrapLng: undefined, infinite: true };
const map = L.map("map", { crs, zoomSnap: 0, wheelPxPerZoomLevel: 40, minZoom: 1, maxZoom: 22 });
map.attributionControl.setPrefix("Leaflet");
L.control.scale({ imperial: false }).addTo(map);
const latLng = (x, y) => map.unproject([x * 256, y * 256], 0);
const onMap = (place) => Object.values(map.project(place, 0)).map((value) => value / 256);
const bounds = (box) => L.latLngBounds(latLng(box[0], box[1]), latLng(box[2], box[3]));

// Drawing. The canvas is an overlay, so Leaflet moves and scales it until the next one is ready.

let sheet, overlay, selected, frame;
const chunks = new Chunks(report, () => redraw(LOADING_MS), () => {
  const folder = decodeURIComponent(report.folder);
  const text = `Part of the map did not load. Keep the folder ${folder} beside this page, and reload.`;
  Object.assign(byId("problem"), { textContent: text, hidden: false });
});
const shown = () => layers.filter((layer) => !hidden.has(layer.kind));

function redraw(waitMs = 0) {
  byId("map").ariaBusy = true;
  frame ??= setTimeout(draw, waitMs);
}

function draw() {
  frame = null;
  const scale = 256 * 2 ** map.getZoom();
  const { min, max } = map.getPixelBounds().pad(MARGIN);
  const box = [min.x, min.y, max.x, max.y].map((pixels) => Math.round(pixels) / scale);
  sheet = new Sheet(box, scale, map.getCenter().lat);
  const contents = shown().flatMap((layer, index, all) => {
    if (layer.kind !== "imagery" && all[index - 1]?.kind === "imagery") sheet.shade(layer.kind === "density" ? 0.3 : 0.15);
    return sheet.draw(layer, report.styles[layer.kind], chunks);
  });
  if (selected) sheet.outline(selected);
  chunks.forget(contents.length);
  overlay?.remove();
  overlay = L.svgOverlay(sheet.canvas, bounds(box), { pane: "tilePane" }).addTo(map);
  byId("map").ariaBusy = contents.includes(undefined);
}

function describe(kind, columns, values, place) {
  const position = [place.lat, L.Util.wrapNum(place.lng, [-180, 180])].map((value) => value.toFixed(5)).join(", ");
  const pairs = [...columns.map((name, at) => [name, values[at]]), ["position", position]];
  const title = element("h2", {}, report.styles[kind].label.replace(/ by .*/, ""));
  map.openPopup(element("div", {}, title, table(pairs)), place, { minWidth: 190 });
}

map.on("moveend", () => {
  const { lat, lng } = map.getCenter();
  history.replaceState(null, "", `#${map.getZoom().toFixed(2)}/${lat.toFixed(6)}/${lng.toFixed(6)}`);
  redraw();
});
map.on("popupclose", () => {
  selected = null;
  redraw();
});
map.on("click", ({ latlng }) => {
  for (const layer of shown().filter((layer) => layer.count).reverse()) {
    const found = sheet.featureAt(layer, chunks, onMap(latlng));
    if (!found) continue;
    describe(layer.kind, found.features.columns, found.features.data[found.row], latlng);
    selected = found;
    return redraw();
  }
});

// The panel.

const badges = L.layerGroup().addTo(map);

function legend(kind) {
  const { label, colours, keys } = report.styles[kind];
  const members = layers.filter((layer) => layer.kind === kind);
  const onchange = () => {
    hidden.delete(kind) || hidden.add(kind);
    if (members.some((layer) => layer.ranked)) hidden.has(kind) ? badges.remove() : badges.addTo(map);
    redraw();
  };
  const row = element("label", {}, element("input", { type: "checkbox", checked: !hidden.has(kind), onchange }), label);
  const count = members.reduce((sum, layer) => sum + layer.count, 0);
  row.append(element("small", {}, Number.isNaN(count) ? "" : count.toLocaleString("en")));
  const style = `background: ${colours[0]}`;
  if (colours.length === 1) row.append(element("i", { style, className: kind === "overpasses" ? "points" : "" }));
  const steps = keys.map((key, at) => element("span", { style: `border-color: ${colours[at]}` }, key));
  return steps.length ? [row, element("div", { className: "ramp" }, ...steps)] : [row];
}

function ranking({ kind, count, ranked: { columns, data, boxes } }) {
  const { label, colours } = report.styles[kind];
  const buttons = data.map((values, row) => {
    const [rank, score, area] = ["rank", "score", "area_m2"].map((name) => worded(name, values[columns.indexOf(name)])[1]);
    const site = bounds(boxes[row]);
    const top = L.latLng(site.getNorth(), site.getCenter().lng);
    const go = () => {
      map.fitBounds(site.pad(2), { maxZoom: 19, animate: false });
      describe(kind, columns, values, top);
    };
    if (row < BADGES) {
      const html = element("div", { style: `background: ${colours[0]}` }, rank);
      const icon = L.divIcon({ html, className: "rank", iconSize: [20, 20], iconAnchor: [10, 22] });
      L.marker(top, { icon, zIndexOffset: -1000 * row, keyboard: false }).on("click", go).addTo(badges);
    }
    const cells = [rank, `score ${score}`, area].map((text) => element("span", {}, text));
    return element("button", { onclick: go, onkeydown: step }, ...cells);
  });
  const title = `${label}, best ${count > data.length ? data.length : "first"}`;
  return element("section", {}, element("h2", {}, title), element("div", { className: "ranked" }, ...buttons));
}

function step(event) {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
}

function card({ title, sections, notices = [] }) {
  const warnings = notices.map((text) => element("p", { className: "notice" }, text));
  const parts = Object.entries(sections).map(([name, values]) => {
    const content = Array.isArray(values) ? values.map((text) => element("p", {}, text)) : [table(Object.entries(values))];
    return name ? element("details", {}, element("summary", {}, name), ...content) : content[0];
  });
  return element("section", {}, element("h2", {}, title), ...warnings, ...parts);
}

const tasks = ["roads", "buildings", "waste"].filter((kind) => layers.some((layer) => layer.kind === kind));
document.title += tasks.length ? `: ${tasks.join(", ")}` : "";
byId("tasks").append(tasks.join(" · "));
byId("layers").append(...[...new Set(layers.map((layer) => layer.kind))].reverse().flatMap(legend));
byId("cards").append(...layers.filter((layer) => layer.ranked && layer.count).map(ranking), ...report.cards.map(card));

// The first view has all the ground, unless it lies so far apart that nothing would show.

const areas = [];
for (const { box } of report.ground) {
  const area = areas.find((known) => known.contains(bounds(box).getCenter())); // of another task
  area ? area.extend(bounds(box)) : areas.push(bounds(box));
}
const whole = areas.reduce((all, area) => all.extend(area), L.latLngBounds([]));
if (areas.length > 1) {
  const options = areas.map((_, at) => element("option", {}, `Area ${at + 1} of ${areas.length}`));
  byId("areas").append(element("option", {}, "All areas"), ...options);
  const onchange = ({ target }) => map.fitBounds(areas[target.selectedIndex - 1] ?? whole, { animate: false });
  Object.assign(byId("areas"), { hidden: false, onchange });
  const frames = L.layerGroup(areas.map((area) => L.circleMarker(area.getCenter(), { radius: 5, color: "#8fb4ff" }).on("click", () => map.fitBounds(area))));
  map.on("moveend", () => (map.getZoom() < map.getBoundsZoom(areas[0]) - 5 ? frames.addTo(map) : frames.remove()));
}
const [zoom, ...middle] = location.hash.slice(1).split("/").map(Number);
if (middle.length === 2 && [zoom, ...middle].every(Number.isFinite)) map.setView(middle, zoom);
else if (map.getBoundsZoom(whole) > map.getBoundsZoom(areas[0]) - 3) map.fitBounds(whole);
else {
  map.fitBounds(areas[0]);
  byId("areas").selectedIndex = 1;
}
