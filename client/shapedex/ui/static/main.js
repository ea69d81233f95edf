// Renders the view that the address names, with the navigation bar, and dispatches keyboard shortcuts.

import { renderAdd, renderRetracing } from "./add.js";
import { callApi, storeToken } from "./api.js";
import { renderGallery, renderImages, renderOrphans } from "./browse.js";
import { createErrorNotice, waitForSections } from "./components.js";
import { createHtml, createNotice, createSelect, getElement, setChildren } from "./dom.js";
import { showStatus, undoLastEdit, waitForEdits } from "./edits.js";
import { renderClassification, renderDuplicates, renderJoin, renderMotifs, renderSearch } from "./explore.js";
import { renderMorphospace } from "./morphospace.js";
import { renderReview, renderSpecimen } from "./review.js";
import { buildLink, buildUrl, parseLocation, replaceLocation } from "./router.js";

/** @import { Child, Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

/** @type {Map<string, {title: string, render: (context: Context) => Child[]}>} */
const VIEWS = new Map([
  ["browse", { title: "Shapes", render: renderGallery }],
  ["images", { title: "Images", render: renderImages }],
  ["review", { title: "Review", render: renderReview }],
  ["search", { title: "Search", render: renderSearch }],
  ["motifs", { title: "Motifs", render: renderMotifs }],
  ["join", { title: "Compare", render: renderJoin }],
  ["duplicates", { title: "Duplicates", render: renderDuplicates }],
  ["morphospace", { title: "Morphospace", render: renderMorphospace }],
  ["classify", { title: "Classify", render: renderClassification }],
  ["orphans", { title: "Orphans", render: renderOrphans }],
  ["add", { title: "Add images", render: renderAdd }],
  ["retrace", { title: "Trace by example", render: renderRetracing }],
  ["specimen", { title: "Specimen", render: renderSpecimen }],
]);
const VIEWS_WITHOUT_SHAPES = ["add", "images", "duplicates", "orphans", "specimen"];
const WRITING_VIEWS = ["add", "retrace"];
const NAVIGATION_DEBOUNCE_MS = 400;
// For this long the previous view stays visible, so that a fast one replaces it without a loading state.
const MAX_TRANSITION_MS = 500;

let controller = new AbortController();
let navigationTimer = 0;

/** @param {string} view @param {Json} overview */
function renderNavigation(view, overview) {
  /** @type {Json} */
  const counts = { review: overview.low_confidence_count, orphans: overview.orphan_count };
  /** @type {Json} */
  const isListed = { add: overview.can_write, orphans: counts.orphans > 0, retrace: false, specimen: false };
  const links = [...VIEWS]
    .filter(([name]) => (overview.collection || name === "add") && (isListed[name] ?? true))
    .map(([name, { title }]) => {
      const badge =
        counts[name] > 0 &&
        createHtml(
          "span",
          { class: "badge", title: name === "review" && "Low-confidence outlines" },
          counts[name].toLocaleString("en"),
        );
      return createHtml("a", { href: buildLink(name), "aria-current": name === view && "page" }, title, badge);
    });
  const options = overview.collections.map((/** @type {string} */ name) => [name, name]);
  const select = createSelect(overview.collection ? options : [["", "Choose…"], ...options], overview.collection, {
    name: "collection",
    "aria-label": "Collection",
    onchange: () => location.assign(buildUrl(view === "specimen" ? "browse" : view, { collection: select.value })),
  });
  setChildren(
    getElement("navigation"),
    createHtml("span", { class: "brand", title: overview.address }, "shapedex"),
    options.length > 0 && select,
    createHtml("nav", {}, ...links),
    !overview.can_write && createHtml("span", { class: "muted" }, "Read-only"),
  );
}

/** @param {Context} context */
function renderContent(context) {
  const { view, parameters, overview } = context;
  const render = VIEWS.get(view)?.render;
  if (!render) return [createNotice("There is no such view", "Choose one above.")];
  if (WRITING_VIEWS.includes(view) && !overview.can_write) {
    return [createNotice("This store is open read-only", "Adding images needs write access.")];
  }
  if (view !== "add" && !overview.collection) {
    return [createNotice(`There is no collection ${parameters.collection}`, "Choose another one above.")];
  }
  if (!overview.shape_count && !VIEWS_WITHOUT_SHAPES.includes(view)) {
    const link = createHtml("a", { href: buildLink("add") }, "Add images");
    return [createNotice("This collection has no shapes yet", link, ", or outline a figure on one of its images.")];
  }
  return render(context);
}

/**
 * Replace the view with `children`, then restore the focus and the history entry's scroll position.
 * @param {Child[]} children @param {AbortSignal} signal
 */
async function showContent(children, signal) {
  const [main, sections] = [getElement("view"), waitForSections()];
  await Promise.race([sections, new Promise((resolve) => setTimeout(resolve, MAX_TRANSITION_MS))]);
  if (signal.aborted) return;
  const [focusedName, scrollTop] = [document.activeElement?.getAttribute("name"), history.state?.scrollTop ?? 0];
  const focusControl = () =>
    focusedName && document.activeElement === document.body && document.getElementsByName(focusedName)[0]?.focus();
  setChildren(main, ...children);
  main.ariaBusy = null;
  focusControl();
  await sections;
  if (signal.aborted) return;
  focusControl();
  main.scrollTop = scrollTop;
}

async function renderView() {
  controller.abort();
  controller = new AbortController();
  const { signal } = controller;
  const main = getElement("view");
  main.ariaBusy = "true";
  try {
    await waitForEdits();
    clearTimeout(navigationTimer);
    const overview = await callApi("get_overview", parseLocation().parameters);
    if (signal.aborted) return;
    if (overview.collection) replaceLocation({ collection: overview.collection });
    const { parameters, view: requestedView } = parseLocation();
    const view = overview.collections.length ? requestedView : "add";
    if (view !== requestedView) history.replaceState(null, "", buildUrl(view, {}));
    document.title = [VIEWS.get(view)?.title, overview.collection, "shapedex"].filter(Boolean).join(" · ");
    renderNavigation(view, overview);
    getElement("status").hidden = !overview.can_write;
    if (overview.last_edit && !getElement("status").hasChildNodes()) {
      showStatus(`Last edit: ${overview.last_edit.description}.`, true);
    }
    await showContent(renderContent({ view, parameters, overview, signal }), signal);
  } catch (error) {
    if (!signal.aborted) setChildren(main, createErrorNotice(error));
  }
  if (!signal.aborted) main.ariaBusy = null;
}

async function refreshNavigation() {
  const { signal } = controller;
  const overview = await callApi("get_overview", parseLocation().parameters).catch(() => null);
  if (overview && !signal.aborted && !getElement("navigation").matches(":has(:focus-visible)")) {
    renderNavigation(parseLocation().view, overview);
  }
}

/** Activate the visible control whose `aria-keyshortcuts` is the key. @param {KeyboardEvent} event */
function dispatchShortcut(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") target.blur();
    return;
  }
  const hasModifier = event.ctrlKey || event.metaKey;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  // An auto-repeated key would confirm, reject or undo shapes that were never seen.
  if (event.altKey || (event.repeat && /^[a-z]$/.test(key)) || getElement("view").ariaBusy) return;
  if (key === (hasModifier ? "z" : "u") && !event.shiftKey) return void undoLastEdit();
  if (hasModifier || (key === "Enter" && target.matches("a, summary, button:focus-visible"))) return;
  /** @type {NodeListOf<HTMLElement>} */
  const controls = getElement("view").querySelectorAll("[aria-keyshortcuts]");
  const control = [...controls].find(
    (each) => each.ariaKeyShortcuts?.split(" ").includes(key) && each.checkVisibility(),
  );
  if (!control) return;
  event.preventDefault();
  if (control instanceof HTMLInputElement) control.focus();
  else control.click();
}

storeToken();
addEventListener("hashchange", renderView);
addEventListener("reloadview", renderView);
addEventListener("keydown", dispatchShortcut);
getElement("view").addEventListener("scrollend", () => {
  const { scrollTop, ariaBusy } = getElement("view");
  if (!ariaBusy && !document.querySelector(".loading")) history.replaceState({ scrollTop }, "");
});
// Without a handler, the browser would replace the page with a file that is dropped outside a drop target.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("editstored", () => {
  clearTimeout(navigationTimer);
  navigationTimer = setTimeout(refreshNavigation, NAVIGATION_DEBOUNCE_MS);
});
renderView();
