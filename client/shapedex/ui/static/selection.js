// A grid of shapes that can be selected, with the edits that apply to the selection.

import { createCard, createGrid, createLabelForm } from "./components.js";
import { createButton, createHtml, setChildren } from "./dom.js";
import { submitEdit } from "./edits.js";
import { buildLink, reloadView } from "./router.js";

/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */

/**
 * @param {Context} context @param {Json[]} cards
 * @param {{total?: number, variant?: string}} options `total` is the number of shapes that pass the view's filter, if
 * `cards` are one page of them. `variant` is as in `createGrid`.
 */
export function createSelectableGrid({ parameters, overview }, cards, { total = 0, variant } = {}) {
  const bar = createHtml("div", { class: "selection toolbar", hidden: true });
  /** The checkbox of each stored shape, by its id. */
  const checkboxes = new Map(
    cards
      .filter((card) => card.id && overview.can_write)
      .map((card) => [card.id, createHtml("input", { type: "checkbox", "aria-label": `Select ${card.name}` })]),
  );
  let isFilterSelected = false;
  let anchorIndex = 0;
  const getIds = () => [...checkboxes.keys()].filter((id) => checkboxes.get(id)?.checked);
  const getSelection = () => (isFilterSelected ? { ...parameters, expected_count: total } : { ids: getIds() });
  /** @param {string} action */
  const applyAction = async (action) =>
    (await submitEdit(`${action} the selection`, { ...getSelection(), action })) && reloadView();
  const attachAnnotation = async () => {
    const fields = { action: "attach", annotation: parameters.attach, id: getIds()[0] };
    if (await submitEdit("attach the annotation", fields)) location.assign(buildLink("orphans"));
  };
  /** @param {boolean} isChecked */
  const setAllChecked = (isChecked) => {
    for (const checkbox of checkboxes.values()) checkbox.checked = isChecked;
    updateBar(isChecked && total > checkboxes.size);
  };
  const labelForm = createLabelForm(overview, getSelection, reloadView, "l");

  function updateBar(includesOtherPages = false) {
    isFilterSelected = includesOtherPages;
    const [count, maxCount] = [isFilterSelected ? total : getIds().length, total || checkboxes.size];
    const selectAllText = `Select all ${maxCount.toLocaleString("en")}`;
    const actions = parameters.attach
      ? [createButton("Attach to this shape", attachAnnotation, { class: "primary", disabled: count !== 1 })]
      : [
          count < maxCount && createButton(selectAllText, () => setAllChecked(true), { key: "a" }),
          labelForm,
          createButton("Confirm", () => applyAction("confirm"), { key: "c" }),
          createButton("Reject", () => applyAction("reject"), { key: "x" }),
        ];
    bar.hidden = !count;
    const clearButton = createButton("Deselect", () => setAllChecked(false), { key: "Escape" });
    setChildren(bar, createHtml("strong", {}, `${count.toLocaleString("en")} selected`), ...actions, clearButton);
  }

  /** @param {HTMLInputElement} checkbox @param {MouseEvent} event With Shift, the selection extends to `checkbox`. */
  function updateSelection(checkbox, event) {
    const inputs = [...checkboxes.values()];
    const index = inputs.indexOf(checkbox);
    const range = inputs.slice(Math.min(anchorIndex, index), Math.max(anchorIndex, index) + 1);
    if (event.shiftKey) for (const each of range) each.checked = checkbox.checked;
    anchorIndex = index;
    updateBar();
  }

  /** @param {Json} card */
  function createSelectableCard(card) {
    const checkbox = checkboxes.get(card.id);
    const element = createCard(card, { footer: checkbox });
    element.addEventListener("click", (event) => {
      if (!checkbox) return;
      if (event.target !== checkbox) {
        if (bar.hidden && !parameters.attach) return; // Without a selection, a click opens the specimen.
        event.preventDefault();
        checkbox.checked = !checkbox.checked;
      }
      updateSelection(checkbox, event);
    });
    return element;
  }

  return [createGrid(cards.map(createSelectableCard), variant), bar];
}
