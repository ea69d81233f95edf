// A specimen on its page, with its attributes and the tools that edit it.

import { callApi } from "./api.js";
import { formatPath, PageCanvas } from "./canvas.js";
import { createAsyncSection, createLabelForm } from "./components.js";
import { createButton, createHtml, createSvg, formatCount, formatNumber } from "./dom.js";
import { buildLink } from "./router.js";
import { createToolPanel } from "./tools.js";

/** @import { Child, Json } from "./dom.js" */
/** @import { Context } from "./router.js" */
/** @import { EditorCallbacks } from "./tools.js" */

const MAX_CACHED_ORIGINALS = 4;
const ZOOM_STEP = 0.7;

/** The latest requests for originals, by image id. @type {Map<number, Promise<Json>>} */
const originalRequests = new Map();

/** @param {number} id @returns {Promise<Json>} */
export function fetchOriginal(id) {
  const request = originalRequests.get(id) ?? callApi("get_original", { image: id }).catch(() => ({}));
  originalRequests.delete(id);
  originalRequests.set(id, request);
  for (const key of [...originalRequests.keys()].slice(0, -MAX_CACHED_ORIGINALS)) originalRequests.delete(key);
  return request;
}

/** @param {Child[][]} rows */
function createDefinitions(rows) {
  const items = rows.flatMap(([term, value]) =>
    value ? [createHtml("dt", {}, term), createHtml("dd", {}, value)] : [],
  );
  return createHtml("dl", {}, ...items);
}

/** @param {number[]} series */
function createSeriesChart(series) {
  const [low, high] = [Math.min(...series), Math.max(...series)];
  const points = series.map((value, i) => [
    (1000 * i) / series.length,
    190 - (180 * (value - low)) / (high - low || 1),
  ]);
  const attributes = { class: "series", viewBox: "0 0 1000 200", role: "img", "aria-label": "The shape's series" };
  return createSvg("svg", attributes, createSvg("path", { class: "outline", d: formatPath(points) }));
}

/** @param {Json} shape */
function createAttributes(shape) {
  const [[length, breadth, perimeter, area], unit] = [shape.size, shape.unit];
  return createDefinitions([
    ["Size", length && `${formatNumber(length)} × ${formatNumber(breadth)} ${unit}`],
    ["Perimeter", perimeter && `${formatNumber(perimeter)} ${unit}`],
    ["Area", area && `${formatNumber(area)} ${unit}²`],
    ["SAX word", createHtml("code", {}, shape.sax_word)],
    ["Traced by", shape.segmentation_method],
    ["File", shape.path && createHtml("span", { title: shape.path }, shape.path.split(/[/\\]/).slice(-2).join("/"))],
  ]);
}

/** Return a disclosure that loads the ratios of the shape `id` when it is opened. @param {Json} parameters @param {number} id */
function createRatioPanel(parameters, id) {
  const panel = createHtml("details", { class: "ratios" }, createHtml("summary", {}, "Ratios"));
  const loadRatios = async () => {
    const ratios = Object.entries(await callApi("measure_ratios", { ...parameters, id }));
    return [createDefinitions(ratios.map(([name, value]) => [name.replace("_", " "), value.toFixed(3)]))];
  };
  panel.addEventListener("toggle", () => panel.append(createAsyncSection(loadRatios)), { once: true });
  return panel;
}

/** @param {Json} shape */
function createConfidenceSummary({ confidence, review_reason: reason, segmentation_method: method }) {
  if (confidence === 1)
    return createHtml("p", { class: "success" }, method === "manual" ? "Corrected" : "Needs no review");
  const text = `Confidence ${confidence.toFixed(2)}${reason ? `: ${reason}` : ""}`;
  return createHtml("p", { class: reason ? "warning" : "muted" }, text);
}

/** @param {PageCanvas} canvas @param {Json} specimen */
function createZoomControls(canvas, { shape, page }) {
  const notice = createHtml("span", { class: "muted", hidden: true }, "Start with --originals for a sharper image.");
  if (page) {
    fetchOriginal(page.id).then((raster) => {
      if (raster.url) canvas.showOriginal(raster);
      notice.hidden = !raster.needs_option;
    });
  }
  return createHtml(
    "div",
    { class: "zoom" },
    createButton("Zoom in", () => canvas.scaleView(ZOOM_STEP), { key: "+" }),
    createButton("Zoom out", () => canvas.scaleView(1 / ZOOM_STEP), { key: "-" }),
    shape && createButton("Figure", () => canvas.showFigure(), { key: "f" }),
    page && createButton("Page", () => canvas.showPage(), { key: "w" }),
    page && createButton("Outlines", () => canvas.element.classList.toggle("without-outlines"), { key: "o" }),
    notice,
  );
}

/**
 * @param {Context} context @param {Json} specimen @param {EditorCallbacks} callbacks
 * @param {Child} navigation The controls that move between specimens.
 */
export function createEditor(context, specimen, callbacks, navigation) {
  const [{ shape, page }, { overview }] = [specimen, context];
  /** @param {boolean} isAddition @returns {void} */
  const handleInput = (isAddition) => toolPanel?.handleInput(isAddition);
  const canvas = page || shape.outline ? new PageCanvas(specimen, callbacks.showShape, handleInput) : null;
  const toolPanel = overview.can_write ? createToolPanel(context, specimen, callbacks, canvas) : null;
  const summary = shape
    ? createConfidenceSummary(shape)
    : createHtml("p", { class: "muted" }, `${formatCount(page.shape_count, "shape")}. Click an outline to open it.`);
  /** @param {string} text @param {string} view @param {string} key */
  const createQueryButton = (text, view, key) =>
    createButton(text, () => location.assign(buildLink(view, { id: shape.id })), { key });
  const reloadShape = () => callbacks.showShape(shape.id);
  const shapeDetails = shape
    ? [
        overview.can_write && createLabelForm(overview, () => ({ ids: [shape.id] }), reloadShape, "l"),
        createHtml(
          "div",
          { class: "tools" },
          createQueryButton("Find similar", "search", "s"),
          createQueryButton("Classify", "classify", "i"),
        ),
        createAttributes(shape),
        shape.outline && createRatioPanel(context.parameters, shape.id),
        canvas && createSeriesChart(shape.series),
      ]
    : [];
  const stage = canvas ? [canvas.element, createZoomControls(canvas, specimen)] : [createSeriesChart(shape.series)];
  return createHtml(
    "div",
    { class: "editor", "data-shape-id": shape?.id },
    createHtml("div", { class: "stage" }, ...stage),
    createHtml(
      "aside",
      {},
      navigation,
      createHtml("h1", {}, (shape ?? page).name),
      summary,
      shape && createDefinitions(shape.labels),
      toolPanel?.element,
      ...shapeDetails,
    ),
  );
}
