// A zoomable view of a page and its outlines, in the page's pixel coordinates, which collects pointer input.

import { createSvg, setChildren } from "./dom.js";

/** @import { Json } from "./dom.js" */
/** @typedef {number[]} Point */
/** @typedef {"" | "polygon" | "stroke" | "points" | "box" | "line"} InputMode */

const MARGIN_FRACTION = 0.2;
// A small outline is often a fragment of a specimen, which is apparent only from its surroundings. So the margin grows
// until the view covers this fraction of the page, up to a limit that depends on the shape's confidence.
const [CONTEXT_PAGE_FRACTION, MAX_MARGIN_FRACTION, MAX_LOW_CONFIDENCE_MARGIN_FRACTION] = [0.5, 0.5, 2];
const [MIN_CONTAINED_FRACTION, OUTLINE_TOLERANCE_FRACTION] = [0.7, 0.02];
const STAGE_ASPECT_RATIO = 1.6; // That of a laptop's screen. A canvas has no size until it is inserted.
const DRAG_THRESHOLD_PIXELS = 4;

/** @param {Point[]} points */
export function formatPath(points) {
  return points.length ? `M${points.join(" ")}` : "";
}

/** @param {Point} first @param {Point} second */
export function computeDistance(first, second) {
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}

/** Return the `[x, y, width, height]` with two opposite corners. @param {Point[]} corners */
export function convertToBox([[x1, y1], [x2, y2]]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
}

/** @param {Point[]} polygon */
function computeArea(polygon) {
  const terms = polygon.map(
    ([x, y], i) => x * polygon[(i + 1) % polygon.length][1] - y * polygon[(i + 1) % polygon.length][0],
  );
  return Math.abs(terms.reduce((sum, term) => sum + term, 0)) / 2;
}

/**
 * Replace an arc of `outline` with `stroke`. Of the two arcs between the stroke's ends, the one that then encloses
 * the larger area is retained.
 * @param {Point[]} outline @param {Point[]} stroke
 */
export function spliceOutline(outline, stroke) {
  /** Return the nearest position on the outline: an edge's index plus a fraction of it. @param {Point} point */
  const projectPoint = (point) => {
    let nearest = { distance: Infinity, position: 0 };
    outline.forEach(([x, y], index) => {
      const next = outline[(index + 1) % outline.length];
      const [dx, dy] = [next[0] - x, next[1] - y];
      const ratio = ((point[0] - x) * dx + (point[1] - y) * dy) / (dx * dx + dy * dy || 1);
      const fraction = Math.min(Math.max(ratio, 0), 1);
      const distance = computeDistance(point, [x + fraction * dx, y + fraction * dy]);
      if (distance < nearest.distance) nearest = { distance, position: index + fraction };
    });
    return nearest.position;
  };
  /** @param {number} start @param {number} end */
  const extractArc = (start, end) =>
    [...outline, ...outline].slice(Math.floor(start) + 1, Math.ceil(end < start ? end + outline.length : end));
  const [first, last] = [stroke[0], stroke[stroke.length - 1]].map(projectPoint);
  const forward = [...stroke, ...extractArc(last, first)];
  const backward = [...stroke.toReversed(), ...extractArc(first, last)];
  return computeArea(forward) >= computeArea(backward) ? forward : backward;
}

/** @param {Json} raster */
export function createRaster({ url, box: [x, y, width, height] }) {
  return createSvg("image", { href: url, x, y, width, height, preserveAspectRatio: "none" });
}

/** @param {number[]} outer @param {number[]} inner Each is an `[x, y, width, height]`. */
function containsBox(outer, inner) {
  return [0, 1].every((i) => inner[i] >= outer[i] && inner[i] + inner[i + 2] <= outer[i] + outer[i + 2]);
}

/** The last canvas, whose zoom is inherited when its shape is rendered again. @type {PageCanvas | null} */
let previousCanvas = null;

export class PageCanvas {
  /** @type {InputMode} */
  #mode = "";
  /** The vertices, the ends of a line or a box, or the points inside the figure. @type {Point[]} */
  points = [];
  /** The points outside the figure. @type {Point[]} */
  negativePoints = [];
  /** The state before each pointerdown, for `removeLastInput`. @type {Point[][][]} */
  #history = [];
  /** @type {{screen: Point, page: Point, isPan: boolean, hasMoved: boolean} | null} */
  #drag = null;
  #viewBox = [0, 0, 1, 1];
  #rasters = createSvg("g");
  #draft = createSvg("g", { class: "draft" });
  #outline = createSvg("path", { class: "current" });
  /** A wider, white copy of the outline, which separates it from a specimen of the same colour. */
  #halo = createSvg("path", { class: "halo" });
  /** @type {Json | null} */
  #shape = null;
  #onInput;
  /** The width and the height, or null for an outline without a page. @type {number[] | null} */
  #pageSize;

  /**
   * @param {Json} specimen
   * @param {(id: number) => unknown} onSelect Called for a click on another outline.
   * @param {(isAddition: boolean) => unknown} onInput Called after input was added or removed.
   */
  constructor({ shape, page }, onSelect, onInput) {
    this.#onInput = onInput;
    this.#pageSize = page && [page.width, page.height];
    setChildren(this.#rasters, page && createRaster(page), shape?.crop && createRaster(shape.crop));
    const others = (page?.outlines ?? []).filter((/** @type {Json} */ each) => each.id !== shape?.id);
    const paths = others.map((/** @type {Json} */ { id, outline }) =>
      createSvg("path", { d: `${formatPath(outline)}z`, class: "neighbour", "data-id": id }),
    );
    const attributes = {
      class: "canvas",
      role: "img",
      "aria-label": "The outline on its page",
    };
    this.element = createSvg("svg", attributes, this.#rasters, ...paths, this.#halo, this.#outline, this.#draft);
    this.element.addEventListener("pointerdown", (event) => this.#startDrag(event));
    this.element.addEventListener("pointermove", (event) => this.#continueDrag(event));
    this.element.addEventListener("pointercancel", () => this.#endDrag());
    this.element.addEventListener("pointerup", (event) => {
      const target = document.elementFromPoint(event.clientX, event.clientY);
      const id = !this.#mode && this.#drag?.hasMoved === false && target?.getAttribute("data-id");
      this.#endDrag();
      if (id) onSelect(Number(id));
    });
    this.element.addEventListener("contextmenu", (event) => this.#mode && event.preventDefault());
    this.element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.scaleView(Math.exp(Math.max(-100, Math.min(event.deltaY, 100)) / 400), this.#getPagePoint(event));
    });
    // A figure's crop is padded beyond the page's border.
    if (page) this.#rasters.style.clipPath = `path("M0 0H${page.width}V${page.height}H0z") view-box`;
    if (shape && previousCanvas && previousCanvas.#shape?.id === shape.id) {
      this.#shape = previousCanvas.#shape;
      this.showBox(previousCanvas.#viewBox, 0);
    }
    if (shape) this.setShape(shape);
    else this.showPage();
    previousCanvas = this;
  }

  /** Draw `shape`. The view changes only for the first shape, or if the outline has grown out of it. @param {Json} shape */
  setShape(shape) {
    const previous = this.#shape;
    this.#shape = shape;
    for (const path of [this.#halo, this.#outline]) path.setAttribute("d", `${formatPath(shape.outline)}z`);
    if (!previous || (containsBox(this.#viewBox, previous.box) && !containsBox(this.#viewBox, shape.box))) {
      this.showFigure();
    }
  }

  showFigure() {
    const { box, review_reason: reviewReason } = this.#shape ?? {};
    const contextRatio = (CONTEXT_PAGE_FRACTION * Math.max(...(this.#pageSize ?? [0]))) / Math.max(box[2], box[3]);
    const maxMargin = reviewReason ? MAX_LOW_CONFIDENCE_MARGIN_FRACTION : MAX_MARGIN_FRACTION;
    this.showBox(box, Math.min(Math.max((contextRatio - 1) / 2, MARGIN_FRACTION), maxMargin));
    const pageSize = this.#pageSize;
    if (!pageSize) return;
    // Widen the view to the stage's aspect ratio, and translate it into the page.
    const [x, y, width, height] = this.#viewBox;
    const sizes = [Math.max(width, height * STAGE_ASPECT_RATIO), height].map((size, axis) =>
      Math.min(size, pageSize[axis]),
    );
    const origin = [x + (width - sizes[0]) / 2, y + (height - sizes[1]) / 2].map((start, axis) =>
      Math.max(Math.min(start, pageSize[axis] - sizes[axis]), 0),
    );
    this.showBox([...origin, ...sizes], 0.02);
  }

  showPage() {
    this.showBox([0, 0, ...(this.#pageSize ?? [1, 1])], 0);
  }

  /** Return whether most vertices of `outline` are inside the shape's outline or on it. @param {Point[]} outline */
  containsOutline(outline) {
    const context = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
    const path = new Path2D(this.#outline.getAttribute("d") ?? "");
    context.lineWidth = OUTLINE_TOLERANCE_FRACTION * Math.max(...(this.#shape?.box.slice(2) ?? []));
    const inside = outline.filter(([x, y]) => context.isPointInPath(path, x, y) || context.isPointInStroke(path, x, y));
    return inside.length > MIN_CONTAINED_FRACTION * outline.length;
  }

  /** Replace the thumbnails with a sharper image. @param {Json} raster */
  showOriginal(raster) {
    this.#rasters.append(createRaster(raster));
  }

  /** @param {number[]} box @param {number} marginFraction */
  showBox([x, y, width, height], marginFraction) {
    const margin = marginFraction * Math.max(width, height);
    this.#viewBox = [x - margin, y - margin, width + 2 * margin, height + 2 * margin];
    this.element.setAttribute("viewBox", this.#viewBox.join(" "));
  }

  /** @param {number} factor Above 1 to zoom out. @param {Point} [centre] */
  scaleView(factor, centre) {
    const [x, y, width, height] = this.#viewBox;
    const [centreX, centreY] = centre ?? [x + width / 2, y + height / 2];
    const origin = [centreX + (x - centreX) * factor, centreY + (y - centreY) * factor];
    this.showBox([...origin, width * factor, height * factor], 0);
  }

  /** @param {InputMode} mode */
  setMode(mode) {
    this.#mode = mode;
    [this.points, this.negativePoints, this.#history] = [[], [], []];
    this.element.classList.toggle("editing", Boolean(mode));
    this.#drawDraft();
  }

  removeLastInput() {
    [this.points, this.negativePoints] = this.#history.pop() ?? [[], []];
    this.#drawDraft();
    this.#onInput(false);
  }

  /** Return the point of the page that is nearest to `point`. @param {Point} point */
  #clampPoint(point) {
    return this.#pageSize?.map((size, axis) => Math.min(Math.max(point[axis], 0), size)) ?? point;
  }

  /** @param {MouseEvent} event */
  #getPagePoint(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.element.getScreenCTM()?.inverse());
    return [x, y];
  }

  /** @param {PointerEvent} event */
  #startDrag(event) {
    const page = this.#getPagePoint(event);
    const isPan = !this.#mode || event.button === 1;
    if (event.button === 2 && this.#mode !== "points") return;
    this.#drag = { screen: [event.clientX, event.clientY], page, isPan, hasMoved: false };
    this.element.setPointerCapture(event.pointerId);
    if (isPan) return;
    this.#history.push([[...this.points], [...this.negativePoints]]);
    const point = this.#clampPoint(page);
    if (this.#mode === "points" && (event.shiftKey || event.button === 2)) this.negativePoints.push(point);
    else if ((this.#mode === "box" || this.#mode === "line") && this.points.length === 2) this.points = [point];
    else this.points.push(point);
    this.#drawDraft();
  }

  /** @param {PointerEvent} event */
  #continueDrag(event) {
    const [drag, screen, page] = [this.#drag, [event.clientX, event.clientY], this.#getPagePoint(event)];
    if (!drag || computeDistance(screen, drag.screen) < (drag.hasMoved ? 2 : DRAG_THRESHOLD_PIXELS)) return;
    Object.assign(drag, { screen, hasMoved: true });
    const [x, y, width, height] = this.#viewBox;
    if (drag.isPan) this.showBox([x + drag.page[0] - page[0], y + drag.page[1] - page[1], width, height], 0);
    else if (this.#mode === "box" || this.#mode === "line") this.points = [this.points[0], this.#clampPoint(page)];
    else if (this.#mode !== "points") this.points.push(this.#clampPoint(page));
    this.#drawDraft();
  }

  #endDrag() {
    const isInput = this.#drag && !this.#drag.isPan;
    this.#drag = null;
    if (isInput) this.#onInput(true);
  }

  #drawDraft() {
    /** @param {Point[]} points @param {string} name */
    const createMarkers = (points, name) =>
      createSvg("path", { class: name, d: points.map((point) => `M${point}h0`).join("") });
    let path = this.#mode === "points" ? "" : formatPath(this.points);
    if (path && this.#mode === "polygon") path += "z";
    if (this.#mode === "box" && this.points.length === 2) {
      const [x, y, width, height] = convertToBox(this.points);
      path = `M${x} ${y}h${width}v${height}h${-width}z`;
    }
    const markers = this.#mode === "points" ? this.points : [...this.points.slice(0, 1), ...this.points.slice(-1)];
    const line = createSvg("path", { d: path });
    setChildren(
      this.#draft,
      line,
      createMarkers(markers, "marker"),
      createMarkers(this.negativePoints, "marker negative"),
    );
  }
}
