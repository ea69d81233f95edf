// The controls and cards that several views share.

import { callApi, sendRequest } from "./api.js";
import { createRaster, formatPath } from "./canvas.js";
import {
  createButton,
  createField,
  createHtml,
  createNotice,
  createSelect,
  createSvg,
  formatError,
  setChildren,
} from "./dom.js";
import { showFailure, submitEdit } from "./edits.js";
import { buildLink, buildUrl, FILTER_NAMES, parseLocation, reloadView, updateLocation } from "./router.js";

/** @import { Child, Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

const METRICS = [
  ["", "Outline (exact)"],
  ["elastic", "Elastic"],
  ["dtw", "Time warping"],
  ["partial", "Fragment"],
  ["appearance", "Colour and pattern"],
  ["combined", "Outline and colour"],
];
const CONFIDENCE_LEVELS = [
  ["", "Any"],
  ["low", "Low"],
  ["high", "High"],
  ["unconfirmed", "Unconfirmed"],
];
/** @type {Record<string, string>} */
const FORMAT_NAMES = { csv: "CSV", parquet: "Parquet", html: "Report", svg: "SVG", pdf: "PDF" };

const TILE_MARGIN_FRACTION = 0.15;
const SEQUENCE_KEY = "shapedex-sequence";

let lastLabelKey = "";
/** The loads of the sections that were created since the last `waitForSections`. @type {Promise<unknown>[]} */
const sectionLoads = [];

/** @param {unknown} error */
export function createErrorNotice(error) {
  const notice = createNotice("This cannot be shown", formatError(error));
  notice.append(createButton("Try again", reloadView));
  return notice;
}

/** Return an element that shows a loading state, then the result of `loadContent` or its error. @param {() => Promise<Child[]>} loadContent */
export function createAsyncSection(loadContent) {
  const hint = "Working… The first query of each kind can take up to a minute.";
  const section = createHtml("section", { "aria-busy": "true" }, createHtml("p", { class: "loading" }, hint));
  const loading = loadContent()
    .catch((error) => [createErrorNotice(error)])
    .then((children) => {
      setChildren(section, ...children);
      section.removeAttribute("aria-busy");
    });
  sectionLoads.push(loading);
  return section;
}

export function waitForSections() {
  return Promise.all(sectionLoads.splice(0));
}

/** @param {Event} event */
function updateParameter(event) {
  const { name, value, type, checked } = /** @type {HTMLInputElement} */ (event.target);
  updateLocation({ [name]: type === "checkbox" ? checked && "1" : value });
}

/** @param {string} text @param {string} name @param {string[][]} options */
export function createParameterSelect(text, name, options) {
  return createField(
    text,
    createSelect(options, parseLocation().parameters[name], { name, onchange: updateParameter }),
  );
}

/** @param {string} text @param {string} name @param {Json} attributes */
export function createParameterInput(text, name, attributes) {
  const value = parseLocation().parameters[name];
  const state = attributes.type === "checkbox" ? { checked: Boolean(value) } : { value };
  return createField(text, createHtml("input", { name, onchange: updateParameter, ...state, ...attributes }));
}

export function createDisplaySelect() {
  return createParameterSelect("Show", "silhouettes", [
    ["", "Images"],
    ["1", "Silhouettes"],
  ]);
}

export function createCountSelect() {
  const options = [["", "12"], ...["24", "48", "200"].map((count) => [count, count])];
  return createParameterSelect("Results", "k", options);
}

/** @param {Context} context */
export function createMetricControls(context) {
  const mirror = createParameterInput("No mirroring", "no_mirror", { type: "checkbox" });
  const metric = createParameterSelect("Compare by", "metric", METRICS);
  return [metric, mirror, createCountSelect(), createDisplaySelect(), createFilterPanel(context)];
}

/** @param {string} id @param {string[]} values */
function createDatalist(id, values) {
  return createHtml("datalist", { id }, ...values.map((value) => createHtml("option", { value })));
}

/** Suggest the stored values of `key`. @param {HTMLDataListElement} list @param {string} key */
async function loadSuggestions(list, key) {
  const { collection } = parseLocation().parameters;
  const { values } = await callApi("list_label_values", { collection, key }).catch(() => ({ values: [] }));
  setChildren(list, ...createDatalist("", values).children);
}

/** @param {Context} context */
export function createFilterControls({ parameters, overview }) {
  const values = createDatalist("filter-values", []);
  if (parameters.key) loadSuggestions(values, parameters.key);
  const keyOptions = [["", "Any"], ...overview.keys.map((/** @type {string} */ key) => [key, key])];
  const keySelect = createSelect(keyOptions, parameters.key, {
    name: "key",
    onchange: () => updateLocation({ key: keySelect.value, value: "", missing: "" }),
  });
  const clearFilter = () => updateLocation(Object.fromEntries(FILTER_NAMES.map((name) => [name, ""])));
  const size = { type: "number", min: 0, step: "any" };
  return [
    createParameterInput("Name contains", "name", { type: "search" }),
    createField("Label", keySelect),
    parameters.key && !parameters.missing && createParameterInput("Equals", "value", { list: values.id }),
    parameters.key && createParameterInput("Is missing", "missing", { type: "checkbox" }),
    values,
    createParameterSelect("Confidence", "confidence", CONFIDENCE_LEVELS),
    createParameterInput("Min length", "min_size", size),
    createParameterInput("Max length", "max_size", size),
    createParameterSelect("Unit", "unit", [
      ["", "px"],
      ["mm", "mm"],
    ]),
    FILTER_NAMES.some((name) => parameters[name]) && createButton("Clear filter", clearFilter),
  ];
}

/** Return the filter as a disclosure, which is open if a filter applies. @param {Context} context */
export function createFilterPanel(context) {
  const open = FILTER_NAMES.some((name) => context.parameters[name]);
  const summary = createHtml("summary", {}, "Filter");
  return createHtml("details", { class: "filter", open }, summary, createToolbar(...createFilterControls(context)));
}

/** @param {...Child} children */
export function createToolbar(...children) {
  return createHtml("div", { class: "toolbar" }, ...children);
}

/** @param {Context} context @param {number} total @param {number} pageSize */
export function createPagination({ view, parameters, overview }, total, pageSize = overview.page_size) {
  const page = Number(parameters.page ?? 1);
  const pageCount = Math.ceil(total / pageSize);
  if (pageCount <= 1 && page === 1) return null;
  /** @param {number} number */
  const showPage = (number) => location.assign(buildUrl(view, { ...parameters, page: number }));
  const input = createHtml("input", { type: "number", name: "page", min: 1, max: pageCount, value: page });
  input.ariaLabel = "Page";
  input.addEventListener("change", () => input.reportValidity() && showPage(input.valueAsNumber));
  return createHtml(
    "span",
    { class: "pagination" },
    createButton("Previous", () => showPage(Math.min(page - 1, pageCount)), { key: "ArrowLeft", disabled: page <= 1 }),
    input,
    `of ${pageCount.toLocaleString("en")}`,
    createButton("Next", () => showPage(page + 1), { key: "ArrowRight", disabled: page >= pageCount }),
  );
}

/** @param {string[][]} labels */
export function formatLabels(labels) {
  return labels.map(([key, value]) => `${key}: ${value}`).join(", ");
}

/**
 * @param {Json} card
 * @param {{collection?: string, footer?: Child}} options `collection` is that of the shape, if not the current one.
 */
export function createCard(card, { collection, footer } = {}) {
  const tile = createSvg(
    "svg",
    { viewBox: card.series ? "0 -400 1000 1000" : "0 0 1000 1000", "aria-hidden": "true" },
    card.url && createSvg("image", { href: card.url, width: 1000, height: 1000 }),
    card.outline && createSvg("path", { d: card.outline, class: card.url ? "overlay" : "silhouette" }),
    card.series && createSvg("path", { d: card.series, class: "outline" }),
    card.reference_outline && createSvg("path", { d: card.reference_outline, class: "reference" }),
    card.segment && createSvg("path", { d: card.segment, class: "segment" }),
  );
  const href = card.id && buildLink("specimen", { id: card.id, ...(collection && { collection }) });
  const labels = card.labels.map((/** @type {string[]} */ [, value]) => value).join(" · ");
  const alignment = card.distance != null && `${card.distance.toFixed(3)} · ${card.pose}`;
  return createHtml(
    "article",
    { class: "card", "data-id": card.id },
    createHtml("a", { href, title: card.name }, tile, createHtml("strong", {}, card.name)),
    labels && createHtml("small", { class: "labels", title: formatLabels(card.labels) }, labels),
    alignment && createHtml("small", { title: `Distance ${alignment}` }, alignment.replace("rotated ", "")),
    card.review_reason && createHtml("small", { class: "warning", title: card.review_reason }, card.review_reason),
    footer,
  );
}

/** Return the thumbnail of `image` with any `outlines`, cropped to any `view_box`. @param {Json} image */
export function createImageTile(image) {
  const [x, y, width, height] = image.view_box ?? image.box;
  const margin = image.view_box ? TILE_MARGIN_FRACTION * Math.max(width, height) : 0;
  const viewBox = [x - margin, y - margin, width + 2 * margin, height + 2 * margin].join(" ");
  const d = image.outlines?.map((/** @type {Json} */ { outline }) => `${formatPath(outline)}z`).join("");
  const outlines = createSvg("path", { d, class: "overlay" });
  return createSvg("svg", { viewBox, "aria-hidden": "true" }, createRaster(image), outlines);
}

/** @param {Json} image @param {...Child} children */
export function createImageCard(image, ...children) {
  const content = [createImageTile(image), createHtml("strong", {}, image.name)];
  const link = createHtml("a", { href: buildLink("specimen", { image: image.id }), title: image.path }, ...content);
  return createHtml("article", { class: "card" }, link, ...children);
}

/** Return the addresses of the cards in the grid that was last clicked. @returns {string[]} */
export function getCardSequence() {
  return JSON.parse(sessionStorage.getItem(SEQUENCE_KEY) ?? "[]");
}

/** @param {Child[]} cards @param {string} variant "large", "pairs", or "aligned" if the first card is a reference. */
export function createGrid(cards, variant = "") {
  const grid = createHtml("div", { class: `grid ${variant}` }, ...cards);
  grid.addEventListener("click", () => {
    const addresses = [...grid.querySelectorAll("a")].map((link) => link.hash).filter(Boolean);
    sessionStorage.setItem(SEQUENCE_KEY, JSON.stringify([...new Set(addresses)]));
  });
  return grid;
}

/** Return `text` as a number or a boolean if the conversion is lossless, and null if it is empty. @param {string} text */
function parseLabelValue(text) {
  if (/^-?\d+(\.\d+)?$/.test(text) && String(Number(text)) === text) return Number(text);
  return text === "true" || text === "false" ? text === "true" : text || null;
}

/**
 * @param {Json} overview
 * @param {() => Json} getSelection Returns the fields of the edit that select its shapes.
 * @param {() => unknown} onSaved
 * @param {string} [key] The shortcut that focuses the value.
 */
export function createLabelForm(overview, getSelection, onSaved, key) {
  const id = crypto.randomUUID();
  const [keys, values] = [createDatalist(`keys-${id}`, overview.keys), createDatalist(`values-${id}`, [])];
  const initialKey = lastLabelKey || overview.keys[0] || "species";
  const keyInput = createHtml("input", { name: "label_key", list: keys.id, required: true, value: initialKey });
  const valueInput = createHtml("input", { name: "label_value", list: values.id, required: true, autocomplete: "off" });
  if (key) Object.assign(valueInput, { ariaKeyShortcuts: key, placeholder: `Press ${key.toUpperCase()}` });
  valueInput.addEventListener("focus", () => loadSuggestions(values, keyInput.value));
  /** @param {unknown} value */
  const saveLabel = async (value) => {
    lastLabelKey = keyInput.value.trim();
    valueInput.blur();
    const fields = { action: "label", ...getSelection(), label_key: lastLabelKey, label_value: value };
    if (await submitEdit(`the label ${lastLabelKey}`, fields)) onSaved();
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    saveLabel(parseLabelValue(valueInput.value.trim()));
  };
  return createHtml(
    "form",
    { class: "label-form", onsubmit },
    createField("Label name", keyInput),
    createField("Value", valueInput),
    keys,
    values,
    createHtml("button", {}, "Set label"),
    createButton("Remove label", () => keyInput.reportValidity() && saveLabel(null)),
  );
}

/** @param {Json} request @param {string} format */
async function downloadResult(request, format) {
  try {
    const response = await sendRequest("export_query", JSON.stringify({ ...request, format }));
    const href = URL.createObjectURL(await response.blob());
    createHtml("a", { href, download: `${request.collection}-${request.view}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showFailure(`Not downloaded. ${formatError(error)}`);
  }
}

/** Return the downloads of a query and its Python. @param {Json} request @param {Json} result @param {string} title */
export function createExportPanel(request, result, title = "Download or reproduce") {
  const buttons = result.formats.map((/** @type {string} */ format) =>
    createButton(FORMAT_NAMES[format], () => downloadResult(request, format)),
  );
  const copyButton = createButton("Copy Python", async () => {
    await navigator.clipboard.writeText(result.python);
    copyButton.textContent = "Copied";
  });
  return createHtml(
    "details",
    { class: "export" },
    createHtml("summary", {}, title),
    createToolbar(...buttons, copyButton),
    createHtml("pre", {}, result.python),
  );
}

/**
 * Call `onDrop` with the data of files that are dropped anywhere in the window.
 * @param {AbortSignal} signal @param {(data: DataTransfer) => unknown} onDrop
 */
export function listenForDrops(signal, onDrop) {
  addEventListener("drop", ({ dataTransfer }) => dataTransfer?.files.length && onDrop(dataTransfer), { signal });
}

/** @param {string} text @param {Json} attributes @param {(files: File[]) => unknown} onSelect */
export function createFileButton(text, attributes, onSelect) {
  const input = createHtml("input", { type: "file", hidden: true, ...attributes });
  input.addEventListener("change", () => {
    const files = [...(input.files ?? [])];
    input.value = "";
    if (files.length) onSelect(files);
  });
  return createHtml(
    "span",
    {},
    input,
    createButton(text, () => input.click(), { class: "primary" }),
  );
}
