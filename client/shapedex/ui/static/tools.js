// The editor's tools, which convert input on the canvas to edits.

import { callApi } from "./api.js";
import { convertToBox, spliceOutline } from "./canvas.js";
import { createButton, createField, createHtml, formatCount, setChildren } from "./dom.js";
import { submitEdit, waitForEdits } from "./edits.js";
import { buildLink } from "./router.js";

/** @import { InputMode, PageCanvas } from "./canvas.js" */
/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */
/**
 * @typedef {object} EditorCallbacks
 * @property {(id: number | null, rejectedIds?: number[]) => unknown} showShape Renders a shape or, for null, the page.
 * @property {(action: "confirm" | "reject") => unknown} submitDecision
 * @typedef {{text: string, key: string, action: string, mode: InputMode, minPointCount: number, hint: string}} Tool
 */

const SEGMENTING_TEXT = "Segmenting… The first prompt on each page can take a few seconds.";
const DRAW_HINT = "Drag along the edge, or click its corners.";
/** @type {Tool[]} */
const TOOLS = [
  {
    text: "Click points",
    key: "p",
    action: "correct",
    mode: "points",
    minPointCount: 1,
    hint: "Click a part of the specimen to include it. Shift-click to exclude a part. Each click is stored.",
  },
  {
    text: "Drag a box",
    key: "b",
    action: "correct",
    mode: "box",
    minPointCount: 2,
    hint: "Enclose the whole specimen.",
  },
  {
    text: "Redraw a part",
    key: "e",
    action: "correct",
    mode: "stroke",
    minPointCount: 2,
    hint: "Draw the correct edge. Start and end on the outline.",
  },
  { text: "Redraw all", key: "d", action: "correct", mode: "polygon", minPointCount: 3, hint: DRAW_HINT },
  { text: "Add by box", key: "a", action: "add", mode: "box", minPointCount: 2, hint: "Drag a box around the figure." },
  { text: "Add by drawing", key: "n", action: "add", mode: "polygon", minPointCount: 3, hint: DRAW_HINT },
  {
    text: "Set scale",
    key: "m",
    action: "scale",
    mode: "line",
    minPointCount: 2,
    hint: "Drag along a known length, then enter it.",
  },
];

/** Return whether a model segments the input of `tool`, which is then submitted at once. @param {Tool} tool */
function isPromptTool({ mode }) {
  return mode === "points" || mode === "box";
}

/** @param {Tool} tool @param {PageCanvas} canvas @param {Json | null} shape */
function buildOutlineFields({ mode }, { points, negativePoints }, shape) {
  if (mode === "points") return { positive_points: [...points], negative_points: [...negativePoints] };
  if (mode === "box") return { box: convertToBox(points) };
  return { outline: mode === "stroke" ? spliceOutline(shape?.outline, points) : points };
}

/**
 * Return the panel of editing tools, and the function that handles the canvas's input.
 * @param {Context} context @param {Json} specimen @param {EditorCallbacks} callbacks @param {PageCanvas | null} canvas
 */
export function createToolPanel({ parameters }, { shape, page }, { showShape, submitDecision }, canvas) {
  const element = createHtml("div", { class: "tools" });
  const lengthInput = createHtml("input", { name: "length", placeholder: "10 mm", required: true });
  const saveButton = createButton("Save", submitInput, { key: "Enter", class: "primary" });
  lengthInput.addEventListener("keydown", (event) => event.key === "Enter" && saveButton.click());
  /** @type {Tool | null} */
  let activeTool = null;
  let pendingCount = 0;

  /** @param {boolean} isAddition */
  function handleInput(isAddition) {
    if (!canvas || !activeTool) return;
    saveButton.disabled = canvas.points.length + canvas.negativePoints.length < activeTool.minPointCount;
    if (saveButton.disabled || !isAddition) return;
    if (activeTool.action === "scale") lengthInput.focus();
    if (isPromptTool(activeTool)) submitInput();
  }

  async function submitInput() {
    const tool = activeTool;
    if (!canvas || !tool || (pendingCount && tool.mode !== "points")) return;
    if (tool.action === "scale" && !lengthInput.reportValidity()) return;
    const input =
      tool.action === "scale"
        ? { line: canvas.points, length: lengthInput.value }
        : buildOutlineFields(tool, canvas, shape);
    const fields = { action: tool.action, id: shape?.id, image: page?.id, ...input };
    canvas.element.classList.toggle("pending", ++pendingCount > 0);
    const pendingText = isPromptTool(tool) ? SEGMENTING_TEXT : undefined;
    const response = await submitEdit(`${tool.text}, on ${(shape ?? page).name}`, fields, pendingText);
    if (response && tool.mode === "points") {
      const updated = await callApi("get_specimen", { ...parameters, id: shape.id }).catch(() => null);
      if (updated) canvas.setShape(updated.shape);
    } else if (response) showShape(response.shape_id ?? shape?.id ?? null);
    else if (isPromptTool(tool)) canvas.removeLastInput();
    canvas.element.classList.toggle("pending", --pendingCount > 0);
  }

  /** @param {Tool} tool */
  function selectTool(tool) {
    activeTool = tool;
    canvas?.setMode(tool.mode);
    if (tool.action !== "correct") canvas?.showPage();
    handleInput(false);
    const finishPoints = () => waitForEdits().then(() => showShape(shape.id));
    const removeButton = createButton("Remove last", () => canvas?.removeLastInput(), { key: "Backspace" });
    const buttons =
      tool.mode === "points"
        ? [createButton("Done", finishPoints, { key: "Enter Escape", class: "primary" })]
        : [
            tool.mode !== "box" && saveButton,
            createButton("Cancel", showTools, { key: "Escape" }),
            tool.mode !== "box" && removeButton,
          ];
    setChildren(
      element,
      createHtml("p", { class: "hint" }, createHtml("strong", {}, `${tool.text}. `), tool.hint),
      tool.action === "scale" && createField("Length of the line", lengthInput),
      ...buttons,
    );
  }

  /** Return the button that rejects the fragments that a corrected outline contains, if there are any. */
  function createFragmentButton() {
    /** @type {Json[]} */
    const outlines = shape?.segmentation_method === "manual" ? (page?.outlines ?? []) : [];
    const ids = outlines
      .filter(({ id, outline }) => id !== shape.id && canvas?.containsOutline(outline))
      .map(({ id }) => id);
    const rejectFragments = async () =>
      (await submitEdit("reject the inner outlines", { action: "reject", ids })) && showShape(shape.id, ids);
    const text = `Reject ${formatCount(ids.length, "outline")} inside this one`;
    return ids.length > 0 && createButton(text, rejectFragments, { key: "r", class: "wide" });
  }

  /** @param {string} title @param {Tool[]} tools */
  function createToolGroup(title, tools) {
    const buttons = tools.map((tool) => createButton(tool.text, () => selectTool(tool), { key: tool.key }));
    return buttons.length ? [createHtml("h3", {}, title), ...buttons] : [];
  }

  function showTools() {
    activeTool = null;
    canvas?.setMode("");
    const { correct = [], add = [], scale = [] } = Object.groupBy(TOOLS, (tool) => tool.action);
    const correctionTools = correct.filter((tool) => shape?.outline && (page || !isPromptTool(tool)));
    setChildren(
      element,
      shape && createButton("Confirm", () => submitDecision("confirm"), { key: "c", class: "primary" }),
      shape?.path && createButton("Reject", () => submitDecision("reject"), { key: "x" }),
      createFragmentButton(),
      ...createToolGroup("Correct the outline", correctionTools),
      ...createToolGroup("Other figures and scale", page ? [...add, ...scale] : []),
      page && createHtml("a", { class: "button", href: buildLink("retrace") }, "Trace by example…"),
    );
  }

  showTools();
  return { element, handleInput };
}
