// The review page. Whatever comes from the set is written as text, never as markup.
const AHEAD = 3; // sites whose pictures are fetched before they are needed
const RETRY_MS = 2000;
const WORDS = { keep: "kept", reject: "rejected", "": "undecided" };
const KEYS = {
  k: "keep", r: "reject", c: "clear", u: "undo", n: "undecided",
  arrowleft: "previous", arrowright: "next",
};
const element = (id) => document.getElementById(id);

const { folder, legend, sites } = await load();
let history = [];
const unsaved = new Map();
const stored = new Map(sites.map((site) => [site.site, site.decision])); // as on the server
const displayed = new Set(); // sites whose images have been on the screen
const changedElsewhere = new Set(); // sites that another tab decided after this one loaded
let pictures = new Map();
let saving = false;
let at = Math.max(sites.findIndex((site) => !site.decision), 0);

async function load() {
  const response = await fetch("sites");
  if (response.ok) return response.json();
  complain(await response.text());
  throw new Error("The set cannot be read.");
}

function complain(message) {
  element("problem").textContent = message;
  element("problem").hidden = !message;
}

function nextUndecided(from) {
  const later = sites.findIndex((site, index) => index > from && !site.decision);
  return later >= 0 ? later : sites.findIndex((site) => !site.decision);
}

function fetchPictures() {
  const near = [at];
  while (near.length <= AHEAD) near.push(nextUndecided(near.at(-1)));
  const files = near.flatMap((index) => (index < 0 ? [] : [sites[index].view, ...sites[index].chips]));
  const image = (file) =>
    Object.assign(new Image(), { src: `./${file}`, alt: file, onload: showPosition, onerror: showPosition });
  pictures = new Map(files.map((file) => [file, pictures.get(file) ?? image(file)]));
}

function showPosition() {
  const site = sites[at];
  const images = [site.view, ...site.chips].map((file) => pictures.get(file));
  const isLoaded = images.every((image) => image.complete);
  if (isLoaded && images.some((image) => image.naturalWidth)) displayed.add(site);
  element("position").textContent =
    isLoaded || displayed.has(site) ? `Site ${at + 1} of ${sites.length}` : "Loading…";
  for (const name of ["keep", "reject"]) element(name).ariaDisabled = !displayed.has(site);
}

function showConflict(index) {
  element("conflict").hidden = false;
  element("conflict").textContent =
    `Site ${index + 1} was changed to "${WORDS[sites[index].decision]}" in another tab, and stays so. ` +
    "To change it, go to it with ← or →.";
}

// `sent` are the changes of one request, and `decisions` is the server's state after it.
function mergeDecisions(sent, decisions) {
  sites.forEach((site, index) => {
    const name = site.site;
    const actual = decisions[name] ?? stored.get(name);
    const expected = sent[name]?.decision ?? stored.get(name);
    stored.set(name, actual);
    if (actual !== expected) {
      site.decision = actual;
      changedElsewhere.add(site);
      if (unsaved.delete(name)) showConflict(index);
    } else if (unsaved.get(name) === actual) {
      unsaved.delete(name);
    }
  });
  history = history.filter(([index]) => !changedElsewhere.has(sites[index]));
}

function show() {
  const site = sites[at];
  const count = (decision) => sites.filter((each) => each.decision === decision).length;
  element("decision").textContent = WORDS[site.decision];
  element("decision").className = site.decision;
  element("facts").textContent = [
    site.label,
    site.site_area_m2 && `${Math.round(site.site_area_m2).toLocaleString("en")} m²`,
    site.score === null ? "known site" : `score ${site.score.toFixed(2)}`,
    `${site.site_lat?.toFixed(5)}, ${site.site_lon?.toFixed(5)}`,
    site.site,
  ].filter(Boolean).join(" · ");
  element("counts").textContent = Object.entries(WORDS)
    .map(([decision, word]) => `${count(decision)} ${word}`).join(" · ");
  Object.assign(element("progress"), { max: sites.length, value: sites.length - count("") });
  element("done").hidden = count("") > 0 || unsaved.size > 0;
  element("saved").textContent = unsaved.size ? `Saving ${unsaved.size}…` : "All saved";

  // Each picture has its own element, so the last site's never stays up while the next one loads.
  fetchPictures();
  element("view").replaceWith(Object.assign(pictures.get(site.view), { id: "view" }));
  element("chips").replaceChildren(...site.chips.map((file) => pictures.get(file)));
  const columns = Math.ceil(Math.sqrt(site.chips.length));
  element("chips").style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  showPosition();
}

// One request at a time keeps decisions in order. Those made meanwhile go together in the next.
async function save() {
  if (saving || !unsaved.size) return;
  saving = true;
  const sent = Object.fromEntries(
    [...unsaved].map(([name, decision]) => [name, { decision, previous: stored.get(name) }]),
  );
  try {
    const response = await fetch("decisions", { method: "POST", body: JSON.stringify(sent) });
    if (!response.ok) throw new Error(await response.text());
    mergeDecisions(sent, await response.json());
    complain("");
  } catch (error) {
    const cause = error instanceof TypeError ? "`rsx waste review` has stopped." : error.message;
    complain(`Not saved, so no more decisions are taken. ${cause}`);
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
  saving = false;
  show();
  save();
}

function record(decision) {
  sites[at].decision = decision;
  unsaved.set(sites[at].site, decision);
  save();
}

function decide(decision) {
  if (!element("problem").hidden) return;
  if (changedElsewhere.has(sites[at])) {
    showConflict(at);
    actions.undecided();
    return;
  }
  if (decision && !displayed.has(sites[at])) return;
  element("conflict").hidden = true;
  const before = sites[at].decision;
  history.push([at, before]);
  record(decision);
  if (!decision) return;
  // Someone going through earlier decisions wants the next site, decided or not.
  const following = before ? Math.min(at + 1, sites.length - 1) : nextUndecided(at);
  if (following >= 0) at = following;
}

// A site that the user steps to shows its current decision, so a new one may replace that.
function stepTo(index) {
  at = Math.min(Math.max(index, 0), sites.length - 1);
  changedElsewhere.delete(sites[at]);
}

const actions = {
  keep: () => decide("keep"),
  reject: () => decide("reject"),
  clear: () => decide(""),
  undo() {
    if (!history.length) return;
    const [index, before] = history.pop();
    at = index;
    record(before);
  },
  previous: () => stepTo(at - 1),
  next: () => stepTo(at + 1),
  undecided() {
    const index = nextUndecided(at);
    if (index >= 0) stepTo(index);
  },
};

for (const [name, action] of Object.entries(actions)) {
  element(name).addEventListener("click", (event) => {
    // The second click of a double click would decide on the next site.
    if (event.detail === 2 && ["keep", "reject"].includes(name)) return;
    action();
    show();
  });
}
addEventListener("keydown", (event) => {
  const name = KEYS[event.key.toLowerCase()];
  // A held key may move, but must not decide on sites that nobody has seen.
  const isHeld = event.repeat && !event.key.startsWith("Arrow");
  if (isHeld && event.key === "Enter") event.preventDefault(); // it clicks the focused button
  if (!name || isHeld || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  element(name).click();
});
addEventListener("beforeunload", (event) => {
  if (unsaved.size) event.preventDefault();
});

element("folder").textContent = folder;
for (const [name, colour] of legend) {
  const [item, swatch] = ["li", "i"].map((tag) => document.createElement(tag));
  swatch.style.backgroundColor = colour;
  item.append(swatch, name);
  element("legend").append(item);
}
show();
