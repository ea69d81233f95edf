// The views of queries: search, motifs, the comparison of two collections, duplicates and classification.

import { callApi, sendRequest } from "./api.js";
import {
  createAsyncSection,
  createCard,
  createCountSelect,
  createDisplaySelect,
  createExportPanel,
  createFileButton,
  createGrid,
  createImageCard,
  createLabelForm,
  createMetricControls,
  createParameterSelect,
  createToolbar,
  listenForDrops,
} from "./components.js";
import { createButton, createHtml, createNotice, createSvg, formatCount, formatError, formatNumber } from "./dom.js";
import { showFailure, submitEdit } from "./edits.js";
import { checkUploadSize } from "./jobs.js";
import { buildLink, FILTER_NAMES, reloadView, replaceLocation, updateLocation } from "./router.js";
import { createSelectableGrid } from "./selection.js";

/** @import { Child, Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

/** The last histogram, which does not depend on the threshold. @type {{key: string, request: Promise<Json>} | null} */
let cachedHistogram = null;
addEventListener("editstored", () => {
  cachedHistogram = null;
});

/**
 * Run the view's query, and show its result with its notes and downloads.
 * @param {Context} context @param {(result: Json) => Child[] | Promise<Child[]>} renderResult
 */
export function createQuerySection({ view, parameters }, renderResult) {
  return createAsyncSection(async () => {
    const request = { ...parameters, view };
    const result = await callApi("run_query", request);
    const notes = [...result.notes, ...(result.is_exact ? [] : ["This search is approximate, and may miss a match."])];
    const paragraphs = notes.map((note) => createHtml("p", { class: "muted" }, note));
    return [...(await renderResult(result)), ...paragraphs, createExportPanel(request, result)];
  });
}

/** Return a button that selects a query image, and accept a dropped one. @param {Context} context */
function createQueryImageButton({ overview, signal }) {
  /** @param {File[]} files */
  const uploadQuery = async ([file]) => {
    try {
      checkUploadSize(file, overview);
      const { digest } = await (await sendRequest("upload_query_image", file)).json();
      updateLocation({ id: "", upload: digest, upload_name: file.name });
      reloadView(); // The address is unchanged if the same image was selected again.
    } catch (error) {
      showFailure(`${file.name} was not uploaded. ${formatError(error)}`);
    }
  };
  listenForDrops(signal, (data) => uploadQuery([...data.files]));
  return createFileButton("Choose an image", { name: "query" }, uploadQuery);
}

/** @param {Context} context */
export function renderSearch(context) {
  const toolbar = createToolbar(createQueryImageButton(context), ...createMetricControls(context));
  if (!context.parameters.id && !context.parameters.upload) {
    const link = createHtml("a", { href: buildLink("browse") }, "open a shape");
    return [toolbar, createNotice("Search by shape", "Drop an image here, or ", link, " and choose Find similar.")];
  }
  const results = createQuerySection(context, ({ cards }) => [
    createHtml("h1", {}, `Shapes like ${context.parameters.upload_name ?? cards[0].name}`),
    createHtml("p", { class: "muted" }, "Each match is rotated and mirrored onto the query, whose outline is dashed."),
    ...createSelectableGrid(context, cards, { variant: "aligned" }),
    cards.length === 1 && createNotice("No match", "Widen the filter, or add more images."),
  ]);
  return [toolbar, results];
}

/** @param {Json} histogram @param {number} threshold */
function createThresholdControl({ counts, max_distance: maxDistance }, threshold) {
  const max = Math.max(maxDistance, threshold);
  const [binWidth, maxCount] = [(1000 * maxDistance) / max / counts.length, Math.max(...counts, 1)];
  /** @type {SVGRectElement[]} */
  const bars = counts.map((/** @type {number} */ count, /** @type {number} */ index) => {
    const height = (100 * count) / maxCount;
    return createSvg("rect", { x: index * binWidth, y: 100 - height, width: 0.9 * binWidth, height });
  });
  const slider = createHtml("input", {
    type: "range",
    name: "threshold",
    min: 0,
    max,
    step: max / 200,
    value: threshold,
  });
  const output = createHtml("output");
  const getValue = () => Number(slider.valueAsNumber.toPrecision(3));
  /** @param {number} value */
  const showThreshold = (value) => {
    output.value = `Threshold ${formatNumber(value)}. Drag it over the distances from each shape to its nearest neighbour.`;
    for (const [index, bar] of bars.entries())
      bar.classList.toggle("below-threshold", (index + 0.5) * binWidth <= (1000 * value) / max);
  };
  slider.ariaLabel = "Threshold";
  slider.addEventListener("input", () => showThreshold(getValue()));
  slider.addEventListener("change", () => updateLocation({ threshold: String(getValue()) }));
  showThreshold(threshold);
  const chart = createSvg(
    "svg",
    { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    ...bars,
  );
  const axis = createHtml("div", { class: "axis" }, "0", output, formatNumber(Number(max.toPrecision(2))));
  return createHtml("div", { class: "histogram" }, chart, slider, axis);
}

/** @param {Json} parameters */
function fetchHistogram(parameters) {
  const key = JSON.stringify(["collection", "metric", "no_mirror", ...FILTER_NAMES].map((name) => parameters[name]));
  if (cachedHistogram?.key !== key) cachedHistogram = { key, request: callApi("compute_histogram", parameters) };
  return cachedHistogram.request.catch((error) => {
    cachedHistogram = null;
    throw error;
  });
}

/** @param {Context} context */
export function renderMotifs(context) {
  const { parameters, overview } = context;
  /** @param {Json} group @param {number} index */
  const createMotif = ({ ids, cards }, index) => {
    const expandMotif = () => {
      replaceLocation({ expanded: index + 1 });
      reloadView();
    };
    const canExpand = ids.length > cards.length && Number(parameters.expanded) !== index + 1;
    const labelForm = createHtml(
      "details",
      {},
      createHtml("summary", {}, `Label all ${ids.length.toLocaleString("en")}`),
      createLabelForm(overview, () => ({ ids }), reloadView),
    );
    const title = createHtml("h2", {}, `Motif ${index + 1}: ${formatCount(ids.length, "shape")}`);
    return createHtml(
      "div",
      { class: "group" },
      createHtml(
        "div",
        { class: "heading" },
        title,
        canExpand && createButton("Show more", expandMotif),
        overview.can_write && labelForm,
      ),
      createGrid(
        cards.map((/** @type {Json} */ card) => createCard(card)),
        "aligned",
      ),
    );
  };
  const results = createQuerySection(context, async ({ groups, threshold }) => [
    createThresholdControl(await fetchHistogram(parameters), threshold ?? 0),
    ...groups.map(createMotif),
    !groups.length && createNotice("No shape recurs at this threshold", "Drag the threshold to the right."),
  ]);
  const resetButton =
    parameters.threshold && createButton("Estimate threshold", () => updateLocation({ threshold: "" }));
  return [createToolbar(...createMetricControls(context), resetButton), results];
}

/** @param {Context} context */
export function renderJoin(context) {
  const { parameters, overview } = context;
  /** @type {string[]} */
  const others = overview.collections.filter((/** @type {string} */ name) => name !== parameters.collection);
  if (!others.length) {
    const link = createHtml("a", { href: buildLink("add") }, "Add images");
    return [createNotice("Comparing needs two collections", link, " to a new collection first.")];
  }
  parameters.other ??= others[0];
  replaceLocation(parameters);
  const createPair = (/** @type {Json[]} */ [first, second]) =>
    createHtml("div", { class: "pair" }, createCard(first), createCard(second, { collection: parameters.other }));
  const results = createQuerySection(context, ({ pairs }) => [
    createHtml("h1", {}, `The closest pairs: ${parameters.collection} on the left, ${parameters.other} on the right`),
    createGrid(pairs.map(createPair), "pairs"),
    !pairs.length && createNotice("No pairs", "Widen the filter, or add images to the other collection."),
  ]);
  const pairSelect = createParameterSelect("Pairs", "each", [
    ["", "Closest overall"],
    ["1", "One for each shape"],
  ]);
  const otherSelect = createParameterSelect(
    "Compare with",
    "other",
    others.map((name) => [name, name]),
  );
  return [createToolbar(otherSelect, pairSelect, ...createMetricControls(context)), results];
}

/** @param {Context} context */
export function renderDuplicates(context) {
  /** @param {Json} group */
  const createGroup = ({ count, images }) => {
    const cards = images.map((/** @type {Json} */ image, /** @type {number} */ index) => {
      const fields = { action: "not_duplicates", image: images[0].id, other_image: image.id };
      const markNotDuplicate = async () => (await submitEdit(`the mark on ${image.name}`, fields)) && reloadView();
      return createImageCard(
        image,
        createHtml(
          "small",
          {},
          `${index ? `Score ${image.score.toFixed(2)}` : "Best copy"} · ${image.width} × ${image.height}`,
        ),
        index > 0 && context.overview.can_write && createButton("Not a duplicate", markNotDuplicate),
      );
    });
    return createHtml("div", { class: "group" }, createHtml("h2", {}, `${count} copies`), createGrid(cards, "aligned"));
  };
  const results = createQuerySection(context, ({ groups }) =>
    groups.length ? groups.map(createGroup) : [createNotice("No duplicates", "No image is a copy of another.")],
  );
  return [createToolbar(createCountSelect()), results];
}

/** @param {Context} context */
export function renderClassification(context) {
  const { parameters, overview } = context;
  if (!overview.keys.length) {
    const link = createHtml("a", { href: buildLink("browse") }, "Select some shapes");
    return [createNotice("Classification learns from labels", link, " of each group, and label them first.")];
  }
  parameters.by ??= overview.keys[0];
  replaceLocation(parameters);
  const hasQuery = Boolean(parameters.id || parameters.upload);
  /** @param {Json} card */
  const createPrediction = (card) => {
    const id = hasQuery ? Number(parameters.id) : card.id;
    const fields = { action: "label", ids: [id], label_key: parameters.by, label_value: card.label };
    const button = createButton("Accept", async () => {
      button.disabled = true;
      if (await submitEdit(`the label ${parameters.by}`, fields)) button.textContent = "Accepted";
      else button.disabled = false;
    });
    const footer = createHtml(
      "div",
      { class: "prediction" },
      createHtml("strong", { title: card.label }, `${card.label}`),
      createHtml("small", {}, `${Math.round(100 * card.probability)}% probable`),
      createHtml("meter", { value: card.probability, "aria-label": "Probability" }),
      card.is_novel && createHtml("small", { class: "warning" }, "Unlike every known group"),
      Boolean(id) && overview.can_write && button,
    );
    return createCard(card, { footer });
  };
  /** @param {Json[]} cards The query, then the nearest specimen of each label. */
  const renderPredictions = ([query, ...cards]) => [
    createHtml("h1", {}, `The probable ${parameters.by} of ${parameters.upload_name ?? query.name}`),
    createHtml("p", { class: "muted" }, "Each label is shown with its nearest specimen."),
    createGrid([createCard(query), ...cards.map(createPrediction)], "aligned"),
  ];
  /** @param {Json[]} cards */
  const renderSuggestions = (cards) => {
    if (!cards.length) {
      const title = `No ${parameters.after_id ? "further " : ""}shape lacks ${parameters.by}`;
      return [createNotice(title, "Drop an image here to classify it.")];
    }
    const title = createHtml("h1", {}, `Suggestions for shapes without ${parameters.by}`);
    const nextButton = createButton("Next", () => updateLocation({ after_id: cards.at(-1)?.id }), {
      key: "ArrowRight",
    });
    return [createHtml("div", { class: "heading" }, title, nextButton), createGrid(cards.map(createPrediction))];
  };
  const results = createQuerySection(context, ({ cards }) => (hasQuery ? renderPredictions : renderSuggestions)(cards));
  const keyOptions = overview.keys.map((/** @type {string} */ key) => [key, key]);
  const clearQuery = () => updateLocation({ id: "", upload: "", upload_name: "", after_id: "" });
  const toolbar = createToolbar(
    createQueryImageButton(context),
    createParameterSelect("Predict", "by", keyOptions),
    createDisplaySelect(),
    (hasQuery || parameters.after_id) && createButton("Unlabelled shapes", clearQuery),
  );
  return [toolbar, results];
}
