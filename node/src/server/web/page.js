// Draws page.json every second. Names and keys only ever become text nodes, never markup.
"use strict";

const REFRESH_MS = 1000;
const PATIENCE_MS = 8000;
const PALETTE = ["#3b7dd8", "#e69f00", "#2f9e77", "#c267a6", "#56b4e9", "#8a6bd1", "#a3a626", "#9c6b4a"];
const byId = (id) => document.getElementById(id);
let latest = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const count = (number) => Math.round(number).toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
const most = (items, field) => items.reduce((top, item) => Math.max(top, item[field]), 0);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const nodeColour = (place) => PALETTE[place] ?? `hsl(${(place * 137.5) % 360} 50% 55%)`;
const heat = (share) => `color-mix(in srgb, var(--heat) ${Math.round(100 * share)}%, var(--line))`;
const bar = (tag, value, max) => Object.assign(element(tag, ""), { max: max || 1, value });

function swatch(colour, label) {
  const box = element("span", "swatch");
  box.style.background = colour;
  return element("span", "", box, label);
}

// Each column is its heading, what makes its cell from an item, and its class.
function fill(id, items, whenEmpty, columns) {
  const row = (tag, content) => element("tr", "", ...columns.map((it) => element(tag, it[2] ?? "", content(it))));
  const rows = items.map((item, place) => row("td", (column) => column[1](item, place)));
  if (rows.length) byId(id).replaceChildren(row("th", (column) => column[0]), ...rows);
  else byId(id).replaceChildren(element("tr", "", element("th", "", whenEmpty)));
}

function say(tone, verdict) {
  Object.assign(byId("verdict"), { className: tone, textContent: verdict });
  document.title = `withy: ${verdict}`;
}

function drawSummary(data) {
  if (data.unavailable_groups) say("bad", `${counted(data.unavailable_groups, "group")} unavailable`);
  else say(data.healthy ? "good" : "warn", `${data.healthy ? "Healthy" : "Not healthy"}, can lose ${counted(data.can_lose, "node")}`);
  byId("source").textContent = `cluster ${data.cluster_id} · as seen by ${data.node} · version ${data.version}`;
  byId("problems").replaceChildren(...data.problems.map((problem) => element("li", "", problem)));
  const figures = {
    "Nodes up": `${data.nodes.filter((node) => node.state !== "down").length} of ${data.nodes.length}`,
    Rows: count(sum(data.tables, "rows")),
    "Data, one copy": size(sum(data.partitions, "bytes")),
    "Rows read and written": `${count(sum(data.partitions, "load"))}/s`,
    Placement: data.balanced ? "Balanced" : "Not balanced",
  };
  const tile = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  byId("figures").replaceChildren(...Object.entries(figures).map(tile));
}

function drawNodes({ nodes }) {
  const tones = { up: "good", down: "bad", draining: "warn" };
  fill("nodes", nodes, "", [
    ["Name", (node, place) => swatch(nodeColour(place), node.name)],
    ["State", (node) => element("span", tones[node.state] ?? "", node.state)],
    ["Address", (node) => node.address],
    ...(nodes.some((node) => node.zone) ? [["Zone", (node) => node.zone]] : []),
    ["Partitions held", (node) => count(node.partitions), "number"],
    ["Groups led", (node) => count(node.leaders), "number"],
    ["Data", (node) => element("span", "", size(node.bytes), bar("progress", node.bytes, most(nodes, "bytes"))), "number"],
  ]);
}

function drawMap({ nodes, partitions }) {
  const by = byId("shading").elements.by.value;
  const colours = new Map(nodes.map((node, place) => [node.name, nodeColour(place)]));
  const top = by === "node" ? 0 : most(partitions, by);
  const map = byId("map");
  map.className = partitions.length > 1024 ? "dense" : "";
  // Cells are kept, so that the one under the pointer keeps its tooltip.
  while (map.children.length > partitions.length) map.lastChild.remove();
  while (map.children.length < partitions.length) map.append(element("i", ""));
  partitions.forEach((it, place) => {
    const cell = map.children[place];
    cell.className = it.table === null ? "" : "range";
    cell.style.background = by === "node" ? colours.get(it.leader) ?? "var(--bad)" : heat(top && it[by] / top);
    cell.title = [
      `Partition ${it.id}${it.table === null ? "" : `, of ${it.table}`}`,
      `On ${it.nodes.join(", ")}; ${it.leader === null ? "no leader" : `led by ${it.leader}`}`,
      `${size(it.bytes)}, ${count(it.load)} rows/s`,
    ].join("\n");
  });
  const keys = by === "node"
    ? [...colours, ...(partitions.some((it) => it.leader === null) ? [["no leader", "var(--bad)"]] : [])]
    : [["none", heat(0)], [by === "load" ? `${count(top)} rows/s` : size(top), heat(1)]];
  const shapes = "Squares are hash partitions, and circles key ranges.";
  byId("legend").replaceChildren(...keys.map(([label, colour]) => swatch(colour, label)), shapes);
}

function drawTables({ tables, hot_keys }) {
  const skew = (table) => (table.skew === null ? "" : element("span", table.remedy ? "warn" : "", `${table.skew.toFixed(1)}×`));
  fill("tables", tables, "", [
    ["Name", (table) => table.name],
    ...(tables.some((table) => table.state !== "ready") ? [["State", (table) => table.state]] : []),
    ["Partitioning", (table) => table.partitioning],
    ["Indexes", (table) => count(table.indexes), "number"],
    ["Rows", (table) => count(table.rows), "number"],
    ["Size", (table) => size(table.bytes), "number"],
    ["Skew", skew, "number"],
    ...(tables.some((table) => table.remedy) ? [["Remedy", (table) => table.remedy ?? "", "quiet"]] : []),
  ]);
  fill("keys", hot_keys.slice(0, 5), "No key stands out.", [
    ["Table", (key) => key.table],
    ["Key", (key) => key.key],
    ["Requests/s", (key) => count(key.per_second), "number"],
  ]);
}

function drawWatches({ histories }) {
  fill("histories", histories, "No table has a history.", [
    ["Table", (history) => history.table],
    ["History", (history) => size(history.bytes), "number"],
    ["Watches", (history) => count(history.watch_count), "number"],
  ]);
  const watches = histories.flatMap(({ table, watches }) => watches.map((watch) => ({ table, ...watch })));
  fill("watches", watches.sort((a, b) => b.lag_ms - a.lag_ms).slice(0, 20), "No watch is open.", [
    ["Table", (watch) => watch.table],
    ["Watch", (watch) => `${watch.id} on ${watch.node}`],
    ["Lag", (watch) => `${count(watch.lag_ms)} ms`, "number"],
  ]);
}

function drawQueries({ running, slowest }) {
  const shared = [
    ["Statement", (query) => query.text, "statement"],
    ["Client", (query) => (query.token ? `${query.token} at ${query.client}` : query.client)],
    ["Node", (query) => query.node],
    ["State", (query) => (query.waits_for ? `waiting for ${query.waits_for}` : query.state)],
  ];
  const time = (query) => `${(query.age_ms / 1000).toFixed(1)} s`;
  fill("running", running, "Nothing is running.", [
    ["Id, for withy query cancel", (query) => query.id],
    ...shared,
    ["Age", time, "number"],
    ["Memory", (query) => size(query.memory_bytes), "number"],
  ]);
  fill("slowest", slowest, "None was slow.", [...shared, ["Time", time, "number"]]);
}

function drawJobs({ jobs }) {
  const describe = (job) => element(
    "p", "", job.title, bar("progress", job.done, job.total),
    element("div", "quiet", `${count(job.done)} of ${count(job.total)} ${job.unit}${job.detail ? `: ${job.detail}` : ""}`),
  );
  byId("jobs").replaceChildren(...(jobs.length ? jobs.map(describe) : [element("p", "quiet", "No rebalance or index build is running.")]));
}

async function refresh() {
  const main = document.querySelector("main");
  try {
    // A URL that is relative to one with a password in it would be refused.
    const answer = await fetch(`${location.origin}${location.pathname}page.json`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!answer.ok) throw new Error(await answer.text());
    latest = await answer.json();
    for (const draw of [drawSummary, drawNodes, drawMap, drawTables, drawWatches, drawQueries, drawJobs]) draw(latest);
    main.className = "";
  } catch (error) {
    say("bad", `No news from the node (${error.message.trim()})`);
    main.className = "stale";
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("shading").addEventListener("change", () => latest && drawMap(latest));
refresh();
