// The two views of the editor: one specimen, and the review queue.

import { ApiError, callApi } from "./api.js";
import { createAsyncSection, createErrorNotice, getCardSequence } from "./components.js";
import { createButton, createHtml, createNotice, setChildren } from "./dom.js";
import { createEditor, fetchOriginal } from "./editor.js";
import { submitEdit, waitForEdits } from "./edits.js";
import { buildLink, parseLocation, reloadView, replaceLocation } from "./router.js";

/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

const PREFETCH_COUNT = 2;

/** @param {unknown} error */
function isNotFound(error) {
  return error instanceof ApiError && error.status === 404;
}

/** Return the controls that step through the grid that this specimen was opened from. @param {Json} parameters */
function createSequenceControls({ id, image }) {
  const addresses = getCardSequence();
  const targets = addresses.map((address) => parseLocation(address).parameters);
  const index = targets.findIndex((target) => (target.id ? target.id === id : target.image === image));
  if (index < 0) return null;
  /** @param {string} text @param {string} key @param {string | undefined} address */
  const createStepButton = (text, key, address) =>
    createButton(text, () => address && location.replace(address), { key, disabled: !address });
  return createHtml(
    "div",
    { class: "pagination" },
    createStepButton("Previous", "ArrowLeft", addresses[index - 1]),
    `${index + 1} of ${addresses.length}`,
    createStepButton("Next", "ArrowRight", addresses[index + 1]),
  );
}

/** @param {Context} context */
export function renderSpecimen(context) {
  const { parameters, signal } = context;
  const section = createAsyncSection(async () => {
    const specimen = await callApi("get_specimen", parameters).catch((error) => {
      if (!(isNotFound(error) && parameters.image)) throw error;
      return callApi("get_specimen", { ...parameters, id: "" }); // The shape was rejected, or its addition undone.
    });
    const { shape, page } = specimen;
    if (!signal.aborted) replaceLocation({ image: page?.id });
    /** @param {number | null} id */
    const showShape = (id) => {
      if (signal.aborted) return;
      if (id === (shape?.id ?? null)) reloadView();
      else location.assign(buildLink("specimen", { id, image: page?.id }));
    };
    /** @param {string} action */
    const submitDecision = async (action) => {
      if (!(await submitEdit(`${action} ${shape.name}`, { action, ids: [shape.id] })) || signal.aborted) return;
      if (action === "reject" && !page) location.assign(buildLink("browse"));
      else showShape(action === "reject" ? null : shape.id);
    };
    return [createEditor(context, specimen, { showShape, submitDecision }, createSequenceControls(parameters))];
  });
  return [section];
}

/**
 * The next specimens are prefetched, and a decision advances without waiting for its write, whose failure is reported.
 * @param {Context} context
 */
export function renderReview(context) {
  const { parameters, signal } = context;
  const container = createHtml("div");
  /** @type {Map<number, Promise<Json>>} */
  const requests = new Map();
  /** @type {Set<number>} */
  const rejectedIds = new Set();
  /** @type {number[]} */
  let queue = [];
  let [position, total, renderCount] = [0, 0, 0];

  /** @param {number} id */
  function fetchSpecimen(id) {
    const request = requests.get(id) ?? callApi("get_specimen", { ...parameters, id });
    requests.set(id, request);
    request.catch(() => requests.delete(id));
    return request;
  }

  async function loadQueue() {
    await waitForEdits();
    ({ ids: queue, total } = await callApi("get_review_queue", parameters));
    position = 0;
  }

  /** Set `position` to that of `id`, which is inserted there unless it is queued. @param {number} id */
  function moveToShape(id) {
    if (!queue.includes(id)) {
      queue.splice(position, 0, id);
      total++;
    }
    position = queue.indexOf(id);
  }

  /** @param {number[]} ids */
  function removeFromQueue(ids) {
    const remaining = queue.filter((id) => !ids.includes(id));
    total -= queue.length - remaining.length;
    queue = remaining;
  }

  /** @param {number | null} id @param {number[]} removedIds */
  function showShape(id, removedIds = []) {
    removeFromQueue(removedIds);
    requests.clear(); // An edit may have changed the other outlines, or the scale, of a prefetched page.
    if (id) moveToShape(id);
    showCurrentShape();
  }

  /** @param {number} step */
  function movePosition(step) {
    position += step;
    showCurrentShape();
  }

  /** @param {string} action @param {Json} shape */
  function submitDecision(action, shape) {
    if (queue[position] !== shape.id) return; // The next specimen is still loading.
    submitEdit(`${action} ${shape.name}`, { action, ids: [shape.id] }).then((response) => {
      requests.delete(shape.id);
      if (!response) rejectedIds.delete(shape.id);
    });
    if (action === "reject") rejectedIds.add(shape.id);
    removeFromQueue([shape.id]);
    showCurrentShape();
  }

  async function createContent() {
    while (true) {
      if (position >= queue.length) await loadQueue();
      if (!queue.length) {
        const link = createHtml("a", { href: buildLink("browse") }, "Browse the collection");
        return createNotice("Nothing to review", "Every outline is confirmed. ", link, ".");
      }
      const id = queue[position];
      try {
        return createQueueEditor(await fetchSpecimen(id));
      } catch (error) {
        if (!isNotFound(error)) throw error;
        removeFromQueue([id]);
      }
    }
  }

  /** @param {Json} specimen */
  function createQueueEditor({ shape, page }) {
    const outlines = page?.outlines.filter((/** @type {Json} */ each) => !rejectedIds.has(each.id));
    const navigation = createHtml(
      "div",
      { class: "pagination" },
      createButton("Back", () => movePosition(-1), { key: "ArrowLeft", disabled: !position }),
      createHtml("span", {}, `${position + 1} of ${total.toLocaleString("en")} to review`),
      createButton("Skip", () => movePosition(1), { key: "ArrowRight" }),
    );
    const callbacks = { showShape, submitDecision: (/** @type {string} */ action) => submitDecision(action, shape) };
    return createEditor(context, { shape, page: page && { ...page, outlines } }, callbacks, navigation);
  }

  async function showCurrentShape() {
    position = Math.max(position, 0);
    const renderNumber = ++renderCount;
    const content = await createContent().catch(createErrorNotice);
    if (signal.aborted || renderNumber !== renderCount) return;
    setChildren(container, content);
    replaceLocation({ id: queue[position] });
    const prefetchIds = queue.slice(position, position + 1 + PREFETCH_COUNT);
    for (const id of requests.keys()) if (!prefetchIds.includes(id)) requests.delete(id);
    for (const id of prefetchIds)
      fetchSpecimen(id).then(
        ({ page }) => page && fetchOriginal(page.id),
        () => null,
      );
  }

  const section = createAsyncSection(async () => {
    await loadQueue();
    if (parameters.id) moveToShape(Number(parameters.id));
    await showCurrentShape();
    return [container];
  });
  return [section];
}
