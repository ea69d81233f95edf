// The progress and the report of an add, and the upload that precedes it.

import { callApi, sendRequest } from "./api.js";
import { createToolbar } from "./components.js";
import { createButton, createHtml, createNotice, formatCount, formatError, setChildren } from "./dom.js";
import { buildUrl } from "./router.js";

/** @import { Json } from "./dom.js" */
/** @import { Context } from "./router.js" */
/** @typedef {{name: string, file: File}} NamedFile */

const POLL_INTERVAL_MS = 250;
const MEBIBYTE = 2 ** 20;

/**
 * The status of the running upload, or of one that started no add. It is retained while another view is shown.
 * @type {Json | null}
 */
let uploadStatus = null;
/** The name and the error message of each file that the last upload excluded. @type {string[][]} */
let uploadFailures = [];

addEventListener("beforeunload", (event) => uploadStatus?.state === "running" && event.preventDefault());

/** @param {File} file @param {Json} overview */
export function checkUploadSize(file, { max_upload_bytes: maxBytes }) {
  if (file.size > maxBytes) throw new Error(`It exceeds the upload limit of ${maxBytes / MEBIBYTE} MiB`);
}

/** @param {NamedFile[]} files @param {Json} options The parameters of `start_add`. @param {Json} overview */
export async function uploadAndAdd(files, options, overview) {
  const controller = new AbortController();
  const { signal } = controller;
  const status = { state: "running", view: "add", stage: "uploading", completed: 0, total: files.length, controller };
  [uploadStatus, uploadFailures] = [status, []];
  try {
    const { name: collection } = await callApi("create_collection", options);
    const names = [];
    for (const { name, file } of files.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))) {
      try {
        if (name.split("/").some((part) => part.startsWith("."))) throw new Error("It is a hidden file");
        checkUploadSize(file, overview);
        const response = await sendRequest(`upload_file?${new URLSearchParams({ collection, name })}`, file, signal);
        names.push((await response.json()).name);
      } catch (error) {
        signal.throwIfAborted();
        uploadFailures.push([name, formatError(error)]);
      }
      status.completed++;
    }
    if (!names.length) throw new Error("No file was uploaded");
    await callApi("start_add", { ...options, names });
    uploadStatus = null;
  } catch (error) {
    uploadStatus = { state: signal.aborted ? "cancelled" : "failed", view: "add", error };
  }
}

/** @param {string} title @param {Json} files */
function createFileTable(title, { count, rows }) {
  if (!count) return null;
  const createRow = (/** @type {string[]} */ row) =>
    createHtml("tr", {}, ...row.map((text) => createHtml("td", {}, text)));
  const heading = `${title}: ${formatCount(count, "file")}${count > rows.length ? `, the first ${rows.length} listed` : ""}`;
  return createHtml("div", {}, createHtml("h3", {}, heading), createHtml("table", {}, ...rows.map(createRow)));
}

/** @param {Json} status */
function createReport({ state, view, collection, report, error }) {
  if (state === "failed") return [createNotice("The add failed", formatError(error))];
  if (state === "cancelled") {
    return [createNotice("Cancelled", "The images that were already traced are stored. Start again to resume.")];
  }
  /** @param {string} text @param {string} target */
  const createLink = (text, target) =>
    createHtml("a", { class: "button", href: buildUrl(target, { collection }) }, text);
  const dropped = Object.entries(report.dropped).map(([reason, count]) => `${reason} (${count})`);
  const sentences = [
    report.low_confidence_count && `${formatCount(report.low_confidence_count, "outline")} with a low confidence.`,
    report.skipped && `${formatCount(report.skipped, "unchanged file")} skipped.`,
    report.rejected && `${formatCount(report.rejected, "rejected figure")} excluded.`,
    report.orphan_count && `${formatCount(report.orphan_count, "annotation")} orphaned.`,
    dropped.length && `Components that are not figures: ${dropped.join(", ")}.`,
  ];
  const count = formatCount(report.added, "shape");
  return [
    createHtml("h2", {}, view === "add" ? `Added ${count} to ${collection}` : `Traced ${count} in ${collection}`),
    createHtml("p", {}, sentences.filter(Boolean).join(" ")),
    createToolbar(createLink("Review the outlines", "review"), createLink("Browse the shapes", "browse")),
    createFileTable("Failed", report.failed),
    createFileTable("Notes", report.notes),
    createFileTable("Ignored", report.ignored),
  ];
}

/**
 * Return an element that shows the running add's progress and then its report, and the function that starts to poll.
 * @param {Context} context @param {HTMLFieldSetElement} form Is disabled while an add is running.
 * @param {() => unknown} onFinish
 */
export function createJobMonitor({ view, signal }, form, onFinish) {
  const [progressText, progressBar] = [createHtml("span"), createHtml("progress", { "aria-label": "Progress" })];
  const cancelJob = () =>
    uploadStatus?.controller ? uploadStatus.controller.abort() : callApi("cancel_add").catch(() => null);
  const progress = createToolbar(progressBar, progressText, createButton("Cancel", cancelJob));
  const element = createHtml("div", { "aria-live": "polite" });

  /** @returns {Promise<Json>} */
  async function fetchStatus() {
    if (uploadStatus && (view === "add" || uploadStatus.state === "running")) return uploadStatus;
    return callApi("get_add_status").catch((error) => ({ state: "failed", view, error }));
  }

  async function pollStatus() {
    let status = await fetchStatus();
    const wasRunning = status.state === "running";
    if (wasRunning) setChildren(element, progress);
    while (status.state === "running" && !signal.aborted) {
      form.disabled = true;
      if (status.total) Object.assign(progressBar, { max: status.total, value: status.completed });
      else progressBar.removeAttribute("value");
      const counts = status.total ? ` ${status.completed} of ${status.total}` : "…";
      progressText.textContent = status.is_cancelling ? "cancelling…" : (status.stage ?? "starting") + counts;
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      status = await fetchStatus();
    }
    if (signal.aborted) return;
    form.disabled = false;
    const rows = view === "add" ? uploadFailures : [];
    const report = status.view === view ? createReport(status) : [];
    setChildren(element, ...report, createFileTable("Not uploaded", { count: rows.length, rows }));
    if (wasRunning) onFinish();
  }

  pollStatus();
  return { element, pollStatus };
}
