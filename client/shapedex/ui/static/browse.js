// The gallery of shapes, the list of pages, and the orphaned annotations.

import { callApi } from "./api.js";
import {
  createAsyncSection,
  createCard,
  createDisplaySelect,
  createExportPanel,
  createFilterControls,
  createGrid,
  createImageCard,
  createImageTile,
  createPagination,
  createParameterSelect,
  createToolbar,
  formatLabels,
} from "./components.js";
import { createButton, createHtml, createNotice, formatCount } from "./dom.js";
import { submitEdit } from "./edits.js";
import { buildLink, reloadView } from "./router.js";
import { createSelectableGrid } from "./selection.js";

/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

const SORT_ORDERS = [
  ["", "Oldest first"],
  ["newest", "Newest first"],
  ["name", "Name"],
  ["largest", "Largest first"],
  ["smallest", "Smallest first"],
  ["confidence", "Lowest confidence"],
];

/** @param {Context} context */
export function renderGallery(context) {
  const { parameters, overview } = context;
  const labelOrders = overview.keys.map((/** @type {string} */ key) => [`label:${key}`, `Label: ${key}`]);
  const sortSelect = createParameterSelect("Sort", "sort", [...SORT_ORDERS, ...labelOrders]);
  const results = createAsyncSection(async () => {
    const requests = ["browse", "measure"].map((view) => ({ ...parameters, view }));
    const [{ cards, total }, listing, measurements] = await Promise.all([
      callApi("list_shapes", parameters),
      ...requests.map((request) => callApi("run_query", request)),
    ]);
    if (!total) return [createNotice("No shape passes this filter", "Widen the filter, or clear it.")];
    const title = createHtml("h1", {}, formatCount(total, "shape"));
    return [
      createHtml("div", { class: "heading" }, title, createPagination(context, total)),
      ...createSelectableGrid(context, cards, { total }),
      createExportPanel(requests[0], listing, "Download or reproduce this list"),
      createExportPanel(requests[1], measurements, "Download or reproduce the measurements"),
    ];
  });
  return [
    parameters.attach && createHtml("p", { class: "hint" }, "Select the shape that the annotation belongs to."),
    createToolbar(...createFilterControls(context), sortSelect, createDisplaySelect()),
    results,
  ];
}

/** @param {Context} context */
export function renderImages(context) {
  const results = createAsyncSection(async () => {
    const { images, total } = await callApi("list_images", context.parameters);
    if (!total) return [createNotice("This collection has no images", "Its shapes, if any, came from outlines.")];
    const cards = images.map((/** @type {Json} */ image) => {
      const count = formatCount(image.shape_count, "shape");
      return createImageCard(image, createHtml("small", { class: !image.shape_count && "warning" }, count));
    });
    const title = createHtml("h1", {}, formatCount(total, "image"));
    const link = context.overview.can_write && createHtml("a", { href: buildLink("retrace") }, "Trace by example…");
    const heading = createHtml("div", { class: "heading" }, title, link, createPagination(context, total));
    return [heading, createGrid(cards, "large")];
  });
  return [results];
}

/** @param {Json} orphan @param {boolean} canWrite */
function createOrphanRow(orphan, canWrite) {
  /** @param {string} action @param {number} [id] */
  const applyAction = async (action, id) =>
    (await submitEdit(`${action} the annotation`, { action, annotation: orphan.id, id })) && reloadView();
  const candidates = orphan.candidates.map((/** @type {Json} */ card) =>
    createCard(card, { footer: canWrite && createButton("Attach", () => applyAction("attach", card.id)) }),
  );
  const reference = createHtml(
    "article",
    { class: "card", title: orphan.path },
    orphan.url && createImageTile(orphan),
    createHtml("strong", {}, orphan.name),
    createHtml("small", {}, `${orphan.is_page ? "Whole page: " : ""}${orphan.kinds.join(", ")}`),
  );
  const actions = createToolbar(
    createButton("Attach to another shape…", () => location.assign(buildLink("browse", { attach: orphan.id }))),
    createButton("Discard", () => applyAction("discard")),
  );
  const title = createHtml("h2", {}, formatLabels(orphan.labels) || orphan.name);
  const heading = createHtml("div", { class: "heading" }, title, canWrite && actions);
  return createHtml("div", { class: "group" }, heading, createGrid([reference, ...candidates], "aligned"));
}

/** @param {Context} context */
export function renderOrphans(context) {
  const results = createAsyncSection(async () => {
    const { orphans, total, page_size: pageSize } = await callApi("list_orphans", context.parameters);
    if (!total) return [createNotice("No orphaned annotations", "Every annotation is attached to its figure.")];
    const title = createHtml("h1", {}, formatCount(total, "orphaned annotation"));
    const hint = "The files of these figures were replaced or deleted. Each is followed by the most similar shapes.";
    return [
      createHtml("div", { class: "heading" }, title, createPagination(context, total, pageSize)),
      createHtml("p", { class: "muted" }, hint),
      ...orphans.map((/** @type {Json} */ orphan) => createOrphanRow(orphan, context.overview.can_write)),
    ];
  });
  return [results];
}
