// The views that trace images: adding files, and tracing stored files again with examples.

import { callApi } from "./api.js";
import {
  createAsyncSection,
  createFileButton,
  createGrid,
  createImageCard,
  createParameterSelect,
  createToolbar,
  listenForDrops,
} from "./components.js";
import { createButton, createField, createHtml, createNotice, createSelect, formatCount, formatError } from "./dom.js";
import { showFailure } from "./edits.js";
import { createJobMonitor, uploadAndAdd } from "./jobs.js";
import { buildLink, reloadView, replaceLocation } from "./router.js";

/** @import { Json } from "./dom.js" */
/** @import { NamedFile } from "./jobs.js" */
/** @import { Context } from "./router.js" */

const OBJECT_OPTIONS = [
  ["all", "Every figure"],
  ["one", "The main figure"],
];

/** Return the file `entry`, or all files under the directory `entry`. @param {FileSystemEntry} entry @returns {Promise<NamedFile[]>} */
async function readEntry(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ name: entry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files;
    for (const child of entries) for (const file of await readEntry(child)) files.push(file);
  }
}

/** @param {Context} context */
export function renderAdd(context) {
  const { parameters, overview, signal } = context;
  const inputs = {
    collection: createHtml("input", { name: "target", required: true, value: parameters.collection ?? "specimens" }),
    objects: createSelect([["", "The collection's default"], ...OBJECT_OPTIONS], "", { name: "objects" }),
    folders: createHtml("input", { name: "folders", placeholder: "such as species" }),
    pixel_size: createHtml("input", { name: "pixel_size", placeholder: "such as 600 dpi" }),
    scale_bar: createHtml("input", { name: "scale_bar", placeholder: "such as 10 mm" }),
  };
  const form = createHtml("fieldset");
  const monitor = createJobMonitor(context, form, () => dispatchEvent(new Event("editstored")));

  /** @param {NamedFile[]} files */
  function addFiles(files) {
    if (form.disabled || !inputs.collection.reportValidity()) return;
    const options = Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value.trim()]));
    replaceLocation({ collection: options.collection });
    uploadAndAdd(files, options, overview);
    monitor.pollStatus();
  }

  /** @param {File[]} files */
  const addSelectedFiles = (files) =>
    addFiles(files.map((file) => ({ name: file.webkitRelativePath || file.name, file })));
  listenForDrops(signal, async (data) => {
    const entries = [...data.items].map((item) => item.webkitGetAsEntry()).filter((entry) => entry !== null);
    if (!entries.length) return addSelectedFiles([...data.files]);
    try {
      addFiles((await Promise.all(entries.map(readEntry))).flat());
    } catch (error) {
      showFailure(`The dropped files cannot be read. ${formatError(error)}`);
    }
  });
  form.append(
    createToolbar(
      createField("Collection, existing or new", inputs.collection),
      createField("In each image, trace", inputs.objects),
      createField("Label from directory names", inputs.folders),
      createField("Pixel size", inputs.pixel_size),
      createField("Or the scale bar's length", inputs.scale_bar),
    ),
    createHtml(
      "div",
      { class: "drop-zone" },
      createHtml("h2", {}, "Drop images or directories here"),
      createToolbar(
        createFileButton("Choose files", { multiple: true, name: "files" }, addSelectedFiles),
        createFileButton("Choose a directory", { webkitdirectory: true }, addSelectedFiles),
      ),
      createHtml(
        "p",
        { class: "muted" },
        `Photographs, scans and outline files, of up to ${overview.max_upload_bytes / 2 ** 20} MiB each.`,
      ),
    ),
  );
  return [createHtml("h1", {}, "Add images"), form, monitor.element];
}

/** @param {Context} context */
export function renderRetracing(context) {
  const { parameters } = context;
  const section = createAsyncSection(async () => {
    const { images, file_count: fileCount } = await callApi("plan_retracing", parameters);
    if (!images.length) {
      const link = createHtml("a", { href: buildLink("review") }, "Confirm or correct");
      return [createNotice("There are no examples yet", link, " every outline on about three images, then return.")];
    }
    const hasPlates = images.some((/** @type {Json} */ image) => image.shape_count > 1);
    const objects = createSelect(OBJECT_OPTIONS, hasPlates ? "all" : "one", { name: "objects" });
    const startRetracing = async () => {
      form.disabled = true;
      await callApi("start_retracing", { ...parameters, objects: objects.value }).catch((error) =>
        showFailure(`Not started. ${formatError(error)}`),
      );
      monitor.pollStatus();
    };
    const selection = createParameterSelect("Images to trace", "skip_confident", [
      ["", "All unreviewed"],
      ["1", "Only low confidence"],
    ]);
    const attributes = { class: "primary", disabled: !fileCount };
    const button = createButton(`Trace ${formatCount(fileCount, "image")} again`, startRetracing, attributes);
    const toolbar = createToolbar(selection, createField("In each image, trace", objects), button);
    const form = createHtml("fieldset", {}, toolbar);
    const monitor = createJobMonitor(context, form, reloadView);
    return [
      createHtml(
        "p",
        { class: "hint" },
        "A model is trained on the examples to find your specimens on any background. It suits a few large specimens to an ",
        "image, and also traces later adds to this collection. Images with a confirmed or corrected outline are not ",
        "changed. The others are traced whole, in a few seconds each, and that cannot be undone.",
      ),
      form,
      monitor.element,
      createHtml("h2", {}, `Examples: ${formatCount(images.length, "image")} whose outlines are all reviewed`),
      createGrid(
        images.map((/** @type {Json} */ image) => createImageCard(image)),
        "large",
      ),
    ];
  });
  return [createHtml("h1", {}, "Trace by example"), section];
}
