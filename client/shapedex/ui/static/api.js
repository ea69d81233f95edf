// Requests to the server. The token is stored in localStorage, which is private to this host and port.

/** @import { Json } from "./dom.js" */

const TOKEN_KEY = "shapedex-token";

export class ApiError extends Error {
  /** @param {string} message @param {number} status The HTTP status, or 0 if there was no response. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Move the token from the address to storage, so that bookmarks and copied links do not contain it. */
export function storeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  localStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, "", `/${location.hash}`);
}

/** @param {string} path @param {BodyInit} body @param {AbortSignal} [signal] */
export async function sendRequest(path, body, signal) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}` };
  const response = await fetch(`/api/${path}`, { method: "POST", headers, body, signal }).catch(() => {
    throw new ApiError("The server cannot be reached. Check that `shapedex ui` is still running.", 0);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new ApiError("This page needs a current token. Open the address that `shapedex ui` printed.", 401);
  }
  const { error } = await response.json().catch(() => ({ error: "Internal error: the terminal has the traceback" }));
  throw new ApiError(error, response.status);
}

/** @param {string} operation @param {Json} parameters @returns {Promise<Json>} */
export async function callApi(operation, parameters = {}) {
  return (await sendRequest(operation, JSON.stringify(parameters))).json();
}
