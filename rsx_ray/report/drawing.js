// Loads the chunks that are in view, and draws them on one canvas.
// Places are in web Mercator, on which the world runs from 0 to 1.

const UNITS = 2 ** 31; // of a vector chunk, around the world
const WORLD_M = 40075017;
const MOST_STRETCH = 1.4; // screen pixels to a picture's pixel, where a finer level exists
const KEPT_CHUNKS = 24; // out of view
const MARK_PX = 7;
const CROWD = 300; // so many polygons in a chunk get no outlines from afar, which is quicker

class Chunks {
  constructor(report, onLoad, onFailure) {
    Object.assign(this, { report, onLoad, onFailure, known: new Map() });
  }

  /** The chunk's picture or features. They are undefined while loading, and null if that failed. */
  get({ file }) {
    const entry = this.known.get(file) ?? this.load(file);
    this.known.delete(file); // a Map keeps its order, so the longest unused come first
    this.known.set(file, entry);
    return entry.content;
  }

  peek({ file }) {
    return this.known.get(file)?.content;
  }

  forget(inView) {
    const stale = Math.max(this.known.size - inView - KEPT_CHUNKS, 0);
    for (const file of [...this.known.keys()].slice(0, stale)) this.known.delete(file);
  }

  load(file) {
    const { held, types, folder } = this.report;
    const entry = {};
    const isScript = file.endsWith(".js");
    const element = document.createElement(isScript ? "script" : "img");
    element.onload = element.onerror = ({ type }) => {
      element.remove();
      const loaded = type === "load" && (!isScript || element.chunk);
      entry.content = !loaded ? null : isScript ? new Features(element.chunk) : element;
      if (!loaded) this.onFailure();
      this.onLoad();
    };
    const type = types[file.slice(file.lastIndexOf("."))];
    element.src = file in held ? `data:${type};base64,${held[file]}` : `${folder}/${encodeURIComponent(file)}`;
    if (isScript) document.head.append(element);
    return entry;
  }
}

/** A chunk of points, lines or polygons, in `UNITS` from its corner. */
class Features {
  constructor(chunk) {
    Object.assign(this, chunk);
    this.xy = Int32Array.from(chunk.steps);
    for (let at = 2; at < this.xy.length; at++) this.xy[at] += this.xy[at - 2];
    this.paths = this.colour.map(() => []);
    let start = 0;
    this.sizes.forEach((size, path) => this.paths[this.owner[path]].push([start, (start += 2 * size)]));
    this.byColour = [];
    if (this.dimension) this.colour.forEach((colour, row) => this.trace(row, 0, (this.byColour[colour] ??= new Path2D())));
  }

  trace(row, radius, path = new Path2D()) {
    const { xy } = this;
    for (const [start, stop] of this.paths[row]) {
      path.moveTo(xy[start] + (this.dimension ? 0 : radius), xy[start + 1]);
      if (!this.dimension) path.arc(xy[start], xy[start + 1], radius, 0, 2 * Math.PI);
      for (let at = start + 2; at < stop; at += 2) path.lineTo(xy[at], xy[at + 1]);
    }
    return path;
  }
}

/** The ground that one canvas shows: `box` on the map, at `scale` pixels around the world. */
class Sheet {
  constructor(box, scale, latitude) {
    Object.assign(this, { box, scale, ratio: devicePixelRatio });
    this.pixelM = (WORLD_M * Math.cos((latitude * Math.PI) / 180)) / scale;
    this.canvas = document.createElement("canvas");
    this.canvas.width = Math.round((box[2] - box[0]) * scale * this.ratio);
    this.canvas.height = Math.round((box[3] - box[1]) * scale * this.ratio);
    this.context = this.canvas.getContext("2d");
  }

  inView(level) {
    const [west, north, east, south] = this.box;
    return level.chunks.filter(({ box }) => box[0] <= east && box[2] >= west && box[1] <= south && box[3] >= north);
  }

  /** Draws a layer at the fitting level. Gives what its chunks in view hold so far. */
  draw(layer, style, chunks) {
    const fitting = layer.levels.findLastIndex((level) => level.pixel_m <= this.pixelM * MOST_STRETCH);
    const wanted = layer.levels.length ? this.inView(layer.levels[Math.max(fitting, 0)]) : [];
    const contents = wanted.map((chunk) => chunks.get(chunk));
    if (layer.kind === "imagery" && contents.includes(undefined)) {
      for (const level of layer.levels.slice(Math.max(fitting, 0) + 1).reverse())
        for (const chunk of this.inView(level)) if (chunks.peek(chunk)) this.picture(chunk, chunks.peek(chunk));
    }
    const loaded = wanted.map((chunk, index) => [chunk, contents[index]]).filter(([, content]) => content);
    const vectors = loaded.filter(([chunk]) => !chunk.corners);
    for (const [chunk, image] of loaded) if (chunk.corners) this.picture(chunk, image);
    for (const [chunk, features] of vectors) this.features(chunk, features, style, true);
    for (const [chunk, features] of vectors) this.features(chunk, features, style, false);
    return contents;
  }

  /** From map coordinates, with (x, y) as the origin and two steps as the axes. */
  place(x, y, ...steps) {
    const scale = this.scale * this.ratio;
    this.context.setTransform(...[...steps, x - this.box[0], y - this.box[1]].map((value) => value * scale));
  }

  /** A picture's grid is slightly bent on the map. It is laid exactly where the view's middle is. */
  picture({ corners: c, box, file }, image) {
    const [u, v] = [0, 1].map((axis) => {
      const middle = (this.box[axis] + this.box[axis + 2]) / 2;
      return Math.min(Math.max((middle - box[axis]) / (box[axis + 2] - box[axis]), 0), 1);
    });
    const twist = [0, 1].map((axis) => c[axis] - c[2 + axis] - c[4 + axis] + c[6 + axis]);
    const [origin, across, down] = [
      (axis) => c[axis] - u * v * twist[axis],
      (axis) => c[2 + axis] - c[axis] + v * twist[axis],
      (axis) => c[4 + axis] - c[axis] + u * twist[axis],
    ].map((value) => [0, 1].map(value));
    this.place(...origin, ...across, ...down);
    const overlap = file.endsWith(".jpg") ? 0.7 : 0; // in pixels; it hides the seams of opaque pictures
    const [x, y] = [across, down].map((side) => overlap / (Math.hypot(...side) * this.scale));
    this.context.drawImage(image, -x, -y, 1 + 2 * x, 1 + 2 * y);
  }

  /** Returns the size of a screen pixel in the chunk's units. */
  enter({ box }) {
    this.place(box[0], box[1], 1 / UNITS, 0, 0, 1 / UNITS);
    return UNITS / this.scale;
  }

  features(chunk, features, style, asShadow) {
    const { context } = this;
    const pixel = this.enter(chunk);
    const width = style.width_px * (features.dimension === 2 ? 0.5 : 1) * Math.min(Math.max(1.5 / Math.sqrt(this.pixelM), 0.5), 1.5);
    if (asShadow && features.dimension && (this.pixelM > 3 || features.dimension === 2)) return;
    const isCrowd = features.dimension === 2 && this.pixelM > 2 && features.colour.length > CROWD;
    let paths = features.byColour;
    if (!features.dimension) {
      paths = [new Path2D()];
      features.colour.forEach((_, row) => features.trace(row, MARK_PX * Math.min(width / 2, 1.3) * pixel, paths[0]));
    }
    const isRound = features.dimension === 1 && width > 1.5;
    Object.assign(context, { lineJoin: isRound ? "round" : "bevel", lineCap: isRound ? "round" : "square" });
    context.lineWidth = (width + (asShadow ? 2 : 0)) * pixel;
    paths.forEach((path, colour) => {
      context.strokeStyle = context.fillStyle = asShadow ? "#0009" : style.colours[colour];
      if (features.dimension === 2 && !asShadow) {
        context.globalAlpha = isCrowd ? 0.75 : style.fill;
        context.fill(path, "evenodd");
        context.globalAlpha = 1;
      }
      if (!isCrowd) context.stroke(path);
    });
  }

  shade(alpha) {
    this.context.resetTransform();
    this.context.fillStyle = `rgb(0 0 0 / ${alpha})`;
    this.context.fillRect(0, 0, this.canvas.width, this.canvas.height);
  }

  outline({ chunk, features, row }) {
    const pixel = this.enter(chunk);
    Object.assign(this.context, { strokeStyle: "#fff", lineWidth: 3.5 * pixel });
    this.context.stroke(features.trace(row, 1.5 * MARK_PX * pixel));
  }

  /** The feature of a layer that is under a place, or else the one that comes nearest to it. */
  featureAt(layer, chunks, place) {
    const { context } = this;
    const [x, y] = place.map((value, axis) => (value - this.box[axis]) * this.scale * this.ratio);
    const reach = (2 * MARK_PX) / this.scale;
    const near = ({ box }) => place.every((value, axis) => value > box[axis] - reach && value < box[axis + 2] + reach);
    for (const slack of [1, 4, 2 * MARK_PX]) {
      for (const chunk of layer.levels[0].chunks.filter(near)) {
        const features = chunks.peek(chunk);
        if (!features || (features.dimension === 2 && slack > 4)) continue;
        const pixel = this.enter(chunk);
        context.lineWidth = slack * pixel;
        const row = features.colour.findIndex((_, row) => {
          const path = features.trace(row, MARK_PX * pixel);
          return context.isPointInStroke(path, x, y) || (features.dimension !== 1 && context.isPointInPath(path, x, y, "evenodd"));
        });
        if (row >= 0) return { layer, chunk, features, row };
      }
    }
  }
}
