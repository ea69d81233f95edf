// A scatter plot of the first two principal components, whose points can be selected and labelled.

import { callApi } from "./api.js";
import { computeDistance, convertToBox } from "./canvas.js";
import {
  createAsyncSection,
  createCard,
  createFilterPanel,
  createGrid,
  createLabelForm,
  createParameterInput,
  createParameterSelect,
  createToolbar,
} from "./components.js";
import { createButton, createHtml, createSvg, formatCount, setChildren } from "./dom.js";
import { createQuerySection } from "./explore.js";
import { reloadView, replaceLocation } from "./router.js";

/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

const [WIDTH, HEIGHT, MARGIN] = [900, 520, 60];
const [CLICK_RADIUS, OUTLINE_RADIUS] = [12, 26];
const [MAX_PREVIEW_CARDS, MAX_LEGEND_ENTRIES] = [12, 40];
const COLOURS = [
  "#2f7ed8",
  "#e8710a",
  "#1e9e5a",
  "#d6336c",
  "#8e5bd9",
  "#a87b32",
  "#12a5b5",
  "#b5b012",
  "#f08fb8",
  "#5c6bc0",
];

/** @param {number} group An index into the labels, or -1. */
function getColour(group) {
  return group < 0 ? "#8a857c" : COLOURS[group % COLOURS.length];
}

/** Return the function from scores to plot coordinates. Each axis is scaled to its range. @param {number[][]} scores */
function createProjection(scores) {
  const [scaleX, scaleY] = [0, 1].map((axis) => {
    const low = scores.reduce((min, score) => Math.min(min, score[axis]), Infinity);
    const high = scores.reduce((max, score) => Math.max(max, score[axis]), -Infinity);
    return (/** @type {number} */ value) => (high > low ? (value - low) / (high - low) : 0.5);
  });
  return (/** @type {number[]} */ [x, y]) => [
    MARGIN + scaleX(x) * (WIDTH - 2 * MARGIN),
    HEIGHT - MARGIN - scaleY(y) * (HEIGHT - 2 * MARGIN),
  ];
}

/** @param {Context} context @param {Json} result */
function createPlot({ parameters, overview }, { ids, scores, groups, labels, grid, variance_ratios: ratios }) {
  const projectScores = createProjection(scores);
  /** @type {number[][]} */
  const points = scores.map(projectScores);
  const indices = points.map((_, index) => index);
  const pointSize = points.length > 5000 ? 3 : 9;
  /** Return one path for all `selected` points, since an element for each would be slow. @param {number[]} selected */
  const formatPoints = (selected) =>
    selected.map((i) => `M${points[i][0].toFixed(1)} ${points[i][1].toFixed(1)}h0`).join("");
  const indicesByGroup = Map.groupBy(indices, (index) => /** @type {number} */ (groups[index] ?? -1));
  const outlines = grid.map((/** @type {Json} */ each) => {
    const transform = `translate(${projectScores(each.scores)}) scale(${OUTLINE_RADIUS})`;
    return createSvg("polygon", { points: each.outline.join(" "), transform });
  });
  const layers = [...indicesByGroup].map(([group, members]) =>
    createSvg("path", { d: formatPoints(members), stroke: getColour(group), "stroke-width": pointSize }),
  );
  const highlight = createSvg("path", { class: "highlight", "stroke-width": pointSize + 5 });
  const brush = createSvg("path", { class: "brush" });
  const [xTitle, yTitle] = [0, 1].map((axis) => `PC${axis + 1}, ${(100 * ratios[axis]).toFixed(1)}% of the variance`);
  const plot = createSvg(
    "svg",
    { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The morphospace" },
    ...outlines,
    highlight,
    ...layers,
    brush,
    createSvg("text", { x: WIDTH / 2, y: HEIGHT - 6 }, xTitle),
    createSvg("text", { transform: `translate(16 ${HEIGHT / 2}) rotate(-90)` }, yTitle),
  );
  const panel = createHtml("aside");

  /** @param {number[]} selected */
  function selectPoints(selected) {
    highlight.setAttribute("d", formatPoints(selected));
    const selectedIds = selected.map((index) => ids[index]);
    if (!selected.length) {
      return setChildren(
        panel,
        createHtml("p", { class: "hint" }, "Click a point or a group, or drag a box, to see and label shapes."),
      );
    }
    const preview = createAsyncSection(async () => {
      const { cards } = await callApi("get_cards", { ...parameters, ids: selectedIds.slice(0, MAX_PREVIEW_CARDS) });
      return [createGrid(cards.map((/** @type {Json} */ card) => createCard(card)))];
    });
    const labelForm = overview.can_write && createLabelForm(overview, () => ({ ids: selectedIds }), reloadView, "l");
    setChildren(panel, createHtml("h2", {}, `${formatCount(selected.length, "shape")} selected`), labelForm, preview);
  }

  /** @param {PointerEvent} event */
  const getPlotPoint = (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM()?.inverse());
    return [x, y];
  };
  /** @type {number[] | null} */
  let start = null;
  plot.addEventListener("pointerdown", (event) => {
    start = getPlotPoint(event);
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!start) return;
    const [x, y, width, height] = convertToBox([start, getPlotPoint(event)]);
    brush.setAttribute("d", `M${x} ${y}h${width}v${height}h${-width}z`);
  });
  plot.addEventListener("pointerup", (event) => {
    if (!start) return;
    const end = getPlotPoint(event);
    const [x, y, width, height] = convertToBox([start, end]);
    start = null;
    brush.removeAttribute("d");
    const getDistance = (/** @type {number} */ index) => computeDistance(points[index], end);
    const isInside = (/** @type {number[]} */ [u, v]) => u >= x && u <= x + width && v >= y && v <= y + height;
    if (width + height > CLICK_RADIUS) return selectPoints(indices.filter((index) => isInside(points[index])));
    const nearby = indices.filter((index) => getDistance(index) < CLICK_RADIUS);
    selectPoints(nearby.toSorted((a, b) => getDistance(a) - getDistance(b)).slice(0, 1));
  });
  selectPoints([]);
  const entries = [...indicesByGroup].toSorted(([a], [b]) => a - b).slice(0, MAX_LEGEND_ENTRIES);
  const legend = entries.map(([group, members]) => {
    const name = labels[group] ?? "Unlabelled";
    const button = createButton(`${name} (${members.length.toLocaleString("en")})`, () => selectPoints(members));
    button.style.borderLeft = `12px solid ${getColour(group)}`;
    return button;
  });
  return createHtml("div", { class: "morphospace" }, createHtml("div", {}, plot, createToolbar(...legend)), panel);
}

/** @param {Context} context */
export function renderMorphospace(context) {
  const keys = [...new Set([...context.overview.keys, "folder"])].map((key) => [key, key]);
  context.parameters.by ??= keys[0][0];
  replaceLocation(context.parameters);
  return [
    createToolbar(
      createParameterSelect("Colour by", "by", keys),
      createParameterInput("No mirroring", "no_mirror", { type: "checkbox" }),
      createFilterPanel(context),
    ),
    createQuerySection(context, (result) => [createPlot(context, result)]),
  ];
}
