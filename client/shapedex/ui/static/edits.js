// Sends edits in order, and undoes them. An edit that was not stored stays on screen until it is retried or dismissed.

import { ApiError, callApi } from "./api.js";
import { createButton, createHtml, formatError, getElement, setChildren } from "./dom.js";
import { parseLocation, reloadView, replaceLocation } from "./router.js";

/** @import { Json } from "./dom.js" */

/** @type {Promise<unknown>} */
let lastRequest = Promise.resolve();
let pendingCount = 0;

addEventListener("beforeunload", (event) => {
  if (pendingCount || getElement("failures").querySelector(".unsaved")) event.preventDefault();
});

export function waitForEdits() {
  return lastRequest;
}

/** @param {string} text @param {boolean} canUndo */
export function showStatus(text, canUndo) {
  const button = canUndo && createButton("Undo", undoLastEdit, { key: "u" });
  setChildren(getElement("status"), text && createHtml("span", {}, text), button);
}

/** @param {string} text @param {() => unknown} [retryEdit] Passed for an edit that may still be stored. */
export function showFailure(text, retryEdit) {
  const row = createHtml("div", { class: retryEdit && "unsaved" }, createHtml("span", {}, text));
  if (retryEdit) {
    row.append(
      createButton("Retry", () => {
        row.remove();
        retryEdit();
      }),
    );
  }
  row.append(createButton(retryEdit ? "Discard edit" : "Dismiss", () => row.remove()));
  getElement("failures").append(row);
}

/** @template T @param {() => Promise<T>} sendEdit */
function enqueueRequest(sendEdit) {
  pendingCount++;
  const request = lastRequest.then(sendEdit).finally(() => pendingCount--);
  lastRequest = request;
  return request;
}

/**
 * Store an edit. A retry has the same request id, so an edit whose response was lost is not applied twice.
 * @param {string} summary Names the edit in an error message.
 * @param {Json} fields
 * @param {string} pendingText The status until the response arrives.
 * @returns {Promise<Json | null>} The response, or null if the edit was not stored.
 */
export function submitEdit(summary, fields, pendingText = "Saving…") {
  const request = { collection: parseLocation().parameters.collection, request_id: crypto.randomUUID(), ...fields };
  showStatus(pendingText, false);
  return enqueueRequest(async () => {
    try {
      const response = await callApi("apply_edit", request);
      showStatus(`${response.description}.`, true);
      dispatchEvent(new Event("editstored"));
      return response;
    } catch (error) {
      const isFinal = error instanceof ApiError && [400, 403, 404, 413].includes(error.status);
      const retryEdit = async () => (await submitEdit(summary, request, pendingText)) && reloadView();
      showStatus("", false);
      showFailure(`Not saved: ${summary}. ${formatError(error)}`, isFinal ? undefined : retryEdit);
      return null;
    }
  });
}

export function undoLastEdit() {
  return enqueueRequest(async () => {
    try {
      const { edit } = await callApi("get_last_edit");
      if (!edit) return showStatus("There is nothing to undo.", false);
      const response = await callApi("undo_edit", { request_id: edit.id });
      const { view, parameters } = parseLocation();
      if (["review", "specimen"].includes(view) && response.shape_id && edit.collection === parameters.collection) {
        replaceLocation({ id: response.shape_id });
      }
      showStatus(`Undone: ${response.description}.`, true);
      reloadView();
    } catch (error) {
      showFailure(`Not undone. ${formatError(error)}`);
    }
  });
}
