// Adds two directories of images to a shapedex server, runs each kind of query, and draws the motifs in motifs.svg.
//
//   SHAPEDEX_TOKEN=… node client.js http://127.0.0.1:7447 DIRECTORY OTHER_DIRECTORY
import { glob, readFile, writeFile } from "node:fs/promises";
import { basename, resolve } from "node:path";

import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { Encoding } from "./generated/shapedex_proto/v1/rows_pb.js";
import { ShapedexService } from "./generated/shapedex_proto/v1/service_pb.js";
import { ImageMethod } from "./generated/shapedex_proto/v1/types_pb.js";

const [baseUrl, ...directories] = process.argv.slice(2);
const addToken = (next) => (request) => {
  request.header.set("authorization", `Bearer ${process.env.SHAPEDEX_TOKEN}`);
  return next(request);
};
const client = createClient(ShapedexService, createGrpcTransport({ baseUrl, interceptors: [addToken] }));
const encoding = Encoding.ROWS;

// A streamed result comes in several responses. Those that report progress have no rows.
const collectRows = async (stream, field) => (await Array.fromAsync(stream)).flatMap((response) => response[field]);

async function addDirectory(directory) {
  const collection = basename(resolve(directory));
  await client.createCollection({ collection: { name: collection }, existOk: true });
  async function* readBatches() {
    for (const name of (await Array.fromAsync(glob("*.{png,jpg}", { cwd: directory }))).sort()) {
      const path = resolve(directory, name);
      yield { collection, encoding, files: [{ path, content: await readFile(path) }] };
    }
  }
  const ids = await collectRows(client.add(readBatches()), "ids");
  console.log(`added ${ids.length} shapes to ${collection}`);
  return collection;
}

// Draws each group of shapes as a row of outlines. Query results omit outlines, so ReadShapes fetches them.
async function drawGroups(groups, path) {
  const cells = [];
  for (const [row, shapes] of groups.entries()) {
    const outlines = await collectRows(client.readShapes({ encoding, ids: shapes.map(({ id }) => id) }), "shapes");
    for (const [column, { id, box }] of shapes.entries()) {
      const { outline } = outlines.find((shape) => shape.id === id);
      const points = outline.points.map(({ x, y }) => `${x.toFixed(0)},${y.toFixed(0)}`).join(" ");
      const cell = `x="${column * 120 + 10}" y="${row * 120 + 10}" width="100" height="100"`;
      cells.push(`<svg ${cell} viewBox="${box.join(" ")}"><polygon points="${points}"/></svg>`);
    }
  }
  const size = `width="${120 * Math.max(0, ...groups.map((shapes) => shapes.length))}" height="${120 * groups.length}"`;
  await writeFile(path, `<svg xmlns="http://www.w3.org/2000/svg" ${size} fill="#0072b2">${cells.join("\n")}</svg>\n`);
}

const collection = await addDirectory(directories[0]);
const other = await addDirectory(directories[1]);
const options = { k: 3n };

const [first] = await collectRows(client.listShapes({ collection, encoding, pageSize: 1 }), "shapes");
const query = { kind: { case: "shapeId", value: first.id } };
for (const { shape, distance } of (await client.search({ collection, encoding, options, query })).matches) {
  console.log(`match of ${first.name}: ${shape.name} at ${distance.toFixed(3)}`);
}

const motifs = await collectRows(client.motifs({ collection, encoding, options }), "motifs");
for (const { centre, members } of motifs) {
  console.log(`motif: ${centre.name} and ${members.length} more`);
}
await drawGroups(motifs.map(({ centre, members }) => [centre, ...members.map(({ shape }) => shape)]), "motifs.svg");

for (const { a, b, distance } of await collectRows(client.join({ collection, other, encoding, options }), "pairs")) {
  console.log(`shared: ${a.name} and ${b.name} at ${distance.toFixed(3)}`);
}

const [image] = await collectRows(client.listImages({ collection, encoding, pageSize: 1 }), "images");
const imageOptions = { k: 1n, method: ImageMethod.SIGNATURE };
const { matches } = await client.similarImages({ collection, imageId: image.id, options: imageOptions });
for (const { path, score } of matches) {
  console.log(`nearest signature to ${basename(image.path)}: ${basename(path)} at ${score.toFixed(3)}`);
}
