// The address of a view is `#VIEW?NAME=VALUE&…`, and contains all its state.

/** @import { Json } from "./dom.js" */
/** @typedef {{view: string, parameters: Record<string, string>, overview: Json, signal: AbortSignal}} Context */

export const FILTER_NAMES = ["name", "key", "value", "missing", "confidence", "min_size", "max_size", "unit"];

export function parseLocation(hash = location.hash) {
  const [, view, query] = /^#?([^?]*)\??(.*)$/.exec(hash) ?? [];
  return { view: view || "browse", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} view @param {Json} parameters Empty values are omitted. */
export function buildUrl(view, parameters) {
  return `#${view}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

/** Return the address of `view` in the current collection. @param {string} view @param {Json} parameters */
export function buildLink(view, parameters = {}) {
  const { collection, silhouettes } = parseLocation().parameters;
  return buildUrl(view, { collection, silhouettes, ...parameters });
}

/** Navigate to the first page of the current view, with `changes`. @param {Json} changes */
export function updateLocation(changes) {
  const { view, parameters } = parseLocation();
  location.hash = buildUrl(view, { ...parameters, page: "", expanded: "", ...changes });
}

/** Record `changes` in the address, without a history entry or a new rendering. @param {Json} changes */
export function replaceLocation(changes) {
  const { view, parameters } = parseLocation();
  history.replaceState(history.state, "", buildUrl(view, { ...parameters, ...changes }));
}

export function reloadView() {
  dispatchEvent(new Event("reloadview"));
}
