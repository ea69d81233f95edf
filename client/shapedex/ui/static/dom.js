// Element construction. Strings become text nodes, so a name or a label is never parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, any>} Json */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Json} attributes Functions become listeners, and false, null and undefined are omitted.
 * @param {Child[]} children
 */
function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  setChildren(element, ...children);
  return element;
}

/** @param {Element} element @param {...Child} children */
export function setChildren(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Json} attributes @param {...Child} children
 */
export function createHtml(tag, attributes = {}, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Json} attributes @param {...Child} children
 */
export function createSvg(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} text @param {() => unknown} onclick
 * @param {Json} attributes `key` is a shortcut as in `KeyboardEvent.key`, or several separated by spaces.
 */
export function createButton(text, onclick, { key, ...attributes } = {}) {
  const [firstKey] = String(key).split(" ");
  const keyName = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Backspace: "⌫" }[firstKey] ?? firstKey;
  const hint = key && createHtml("kbd", { "aria-hidden": "true" }, keyName);
  return createHtml("button", { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, text, hint);
}

/** @param {string} text @param {...Child} controls */
export function createField(text, ...controls) {
  return createHtml("label", { class: "field" }, createHtml("span", {}, text), ...controls);
}

/** @param {string[][]} options Pairs of a value and its text. @param {string | undefined} value @param {Json} attributes */
export function createSelect(options, value, attributes) {
  const items = options.map(([each, text]) => createHtml("option", { value: each, selected: each === value }, text));
  return createHtml("select", attributes, ...items);
}

/** @param {string} title @param {...Child} children The instructions for the next step. */
export function createNotice(title, ...children) {
  return createHtml("div", { class: "notice" }, createHtml("h2", {}, title), createHtml("p", {}, ...children));
}

/** @param {number} count @param {string} noun */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function formatNumber(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: 4 });
}

/** @param {unknown} error */
export function formatError(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.endsWith(".") ? message : `${message}.`;
}
