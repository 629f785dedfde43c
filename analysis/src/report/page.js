"use strict";
// The sections of the page. Two logs stand side by side, on the same scales.

const logs = JSON.parse(document.getElementById("logs").textContent);
const main = document.querySelector("main");
const KINDS = ["read", "write", "other"].map((name) => ({ name, colour: `var(--${name})` }));
const labels = logs.map((log, index) => (logs.length > 1 ? `${"AB"[index]}: ${log.name}` : log.name));
const note = (text) => html("p", { class: "note" }, text);
const grid = (cells) => html("div", { class: "grid" }, ...cells);
const section = (title, ...children) => main.append(html("h2", {}, title), ...children);
const eachLog = (make) =>
  logs.map((log, index) => html("div", {}, ...(logs.length > 1 ? [html("h3", {}, labels[index])] : []), ...make(log)));

function table(head, rows, kind = "") {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("div", { class: `scroll ${kind}` }, html("table", {}, row("th", head), ...rows.map((cells) => row("td", cells))));
}

function summary() {
  const total = (stats, key, ops = Object.keys(stats.requests)) =>
    stats.requests.read[key] == null ? null : ops.reduce((sum, op) => sum + stats.requests[op][key], 0);
  const figures = [
    ["Requests", whole, (stats) => total(stats, "count")],
    ["Duration", time, (stats) => stats.duration_ns],
    ["IOPS", amount, (stats) => total(stats, "iops")],
    ["Read and write throughput", byteRate, (stats) => total(stats, "bytes_per_second", ["read", "write"])],
    ["Median latency", time, (stats) => stats.latency_ns?.p50],
    ["99th percentile latency", time, (stats) => stats.latency_ns?.p99],
    ["Highest queue depth", whole, (stats) => stats.queue_depth?.max],
    ["Working set", bytes, (stats) => stats.working_set.total_bytes],
    ["Failed", whole, (stats) => stats.failed],
    ["Unfinished", whole, (stats) => stats.unfinished],
  ];
  const rows = figures.map(([name, format, get]) => {
    const [a, b] = logs.map((log) => get(log.stats));
    return logs.length > 1 ? [name, format(a), format(b), a && b != null ? `${(b / a).toFixed(2)}×` : ""] : [name, format(a)];
  });
  const operations = eachLog(({ stats }) => {
    const used = Object.entries(stats.requests).filter(([, op]) => op.count);
    const cells = ([name, op]) => [name, whole(op.count), bytes(op.bytes), ...["p50", "p99", "max"].map((key) => time(op.latency_ns?.[key]))];
    return [table(["Operation", "Count", "Bytes", "Median", "99th", "Slowest"], used.map(cells))];
  });
  const overall = table(["", ...labels, ...(logs.length > 1 ? ["B ÷ A"] : [])], rows);
  section("Summary", grid([overall, html("div", {}, ...operations)]));
}

function findings({ lint, cut_off }) {
  const item = (finding) => html("li", {}, html("b", { class: finding.severity }, `${finding.severity} ${finding.kind}: `), finding.message);
  const counts = lint.counts.map((sort) => `${whole(sort.count)} ${sort.kind} (${sort.severity})`);
  const notes = [
    `Reads: ${bytes(lint.judged_bytes)} judged, ${bytes(lint.unjudged_bytes)} not.`,
    lint.findings.length < lint.errors + lint.warnings && "Only the first of each kind are listed; iolog lint lists more.",
    lint.unknown.length && `This log cannot show: ${lint.unknown.join(", ")}.`,
    lint.gaps && `Events were lost in ${whole(lint.gaps)} places.`,
    cut_off && "The log is cut off.",
    ...lint.doubts.map((doubt) => `The recording is in doubt: ${doubt}.`),
  ];
  return [html("p", {}, counts.join(", ") || "No findings."), html("ul", {}, ...lint.findings.map(item)), note(notes.filter(Boolean).join(" "))];
}

// One chart for each log. `draw` gives null where the log lacks the facts.
function charts(title, legend, draw) {
  return logs.map((log, index) => {
    const keys = legend.map(({ name, colour }) => html("span", {}, html("b", { style: `color: ${colour}` }, "■ "), name));
    const heading = logs.length > 1 ? `${title} (${"AB"[index]})` : title;
    const cell = html("div", {}, html("h3", {}, heading), html("div", { class: "legend" }, ...keys));
    // A chart needs its width, which is known once all cells are on the page.
    return { cell, draw: () => cell.append(draw(log, cell.clientWidth) ?? note("Unknown: the log does not say.")) };
  });
}

function span(log) {
  const alike = logs.filter((other) => other.timed === log.timed);
  return Math.max(1, ...alike.map(({ timeline }) => timeline.bins.length * timeline.bin_width));
}

function overTime(title, kinds, format, isKnown, value) {
  const lines = (log) => kinds.map((kind, index) => ({ ...kind, values: log.timeline.bins.map((bin) => value(bin, index, log.timeline.bin_width / 1e9)) }));
  const values = logs.filter(isKnown).flatMap(lines).flatMap((line) => line.values).filter((value) => value != null);
  const highest = Math.max(1, ...values);
  const range = [Math.min(highest, ...values), highest];
  return charts(title, kinds, (log, width) => (isKnown(log) ? lineChart(width, log, span(log), lines(log), range, format) : null));
}

function distribution(title, key, format) {
  const sets = ({ stats }) => {
    const buckets = [new Map(), new Map(), new Map()];
    for (const [name, op] of Object.entries(stats.requests)) {
      const counts = buckets[{ read: 0, write: 1 }[name] ?? 2];
      for (const { least, count } of op[key]?.buckets ?? []) counts.set(least, (counts.get(least) ?? 0) + count);
    }
    return KINDS.map((kind, index) => ({ ...kind, buckets: [...buckets[index]].map(([least, count]) => ({ least, count })) }));
  };
  const all = logs.flatMap(sets).flatMap((set) => set.buckets);
  return charts(title, KINDS, (log, width) => (sets(log).some((set) => set.buckets.length) ? barChart(width, sets(log), all, format) : null));
}

function pictures() {
  const [timed, hasLatency] = [(log) => log.timed, (log) => log.stats.latency_ns != null];
  const heatKinds = [KINDS[0], { ...KINDS[1], name: "write, zero or discard" }];
  const heat = charts("Offset against time", heatKinds, (log, width) => heatMap(width, log, span(log), heatKinds.map((kind) => kind.colour)));
  const slowest = (bin) => (bin.series.some((of) => of.timed) ? Math.max(...bin.series.map((of) => of.latency_max_ns)) : null);
  const lines = [
    overTime("IOPS", KINDS, perSecond(amount), timed, (bin, kind, seconds) => bin.series[kind].count / seconds),
    overTime("Throughput", KINDS.slice(0, 2), byteRate, timed, (bin, kind, seconds) => bin.series[kind].bytes / seconds),
    overTime("Latency: mean by kind, and the slowest", [...KINDS, { name: "slowest", colour: "var(--soft)" }], time, hasLatency, (bin, kind) => {
      const of = bin.series[kind];
      return of ? (of.timed ? of.latency_sum_ns / of.timed : null) : slowest(bin);
    }),
    overTime("Queue depth", [{ name: "most requests in flight", colour: "var(--text)" }], whole, (log) => log.paired, (bin) => bin.depth),
  ].flat();
  const bars = [...distribution("Requests by latency", "latency_ns", time), ...distribution("Requests by size", "size_bytes", bytes)];
  const cells = (all) => grid(all.map((chart) => chart.cell));
  const omitted = logs.flatMap((log, index) => [
    log.timed && log.untimed_requests && `${labels[index]}: ${whole(log.untimed_requests)} requests have no time and are not drawn.`,
    log.mark_count > log.marks.length && `${labels[index]}: only the first ${log.marks.length} of ${whole(log.mark_count)} marks are drawn.`,
  ]);
  const help = "Dotted lines are marks. Point at a chart for its values.";
  section("Over time", note([help, ...omitted.filter(Boolean)].join(" ")), cells(heat), cells(lines));
  section("Distributions", cells(bars));
  return [...heat, ...lines, ...bars];
}

function slowestRequests({ stats }) {
  const cells = (slow) => [
    `${slow.op} #${slow.id}`, time(slow.latency_ns), time(slow.time_ns, 6), slow.offset == null ? "" : whole(slow.offset),
    bytes(slow.length), slow.origin?.name ?? "unknown",
  ];
  return [stats.slowest.length ? table(["Request", "Latency", "Start", "Offset", "Length", "Origin"], stats.slowest.map(cells)) : note("Unknown: the log has no latencies.")];
}

function settings() {
  const keys = new Set(logs.flatMap((log) => log.settings.map(([key]) => key)));
  const value = (log, key) => log.settings.filter((pair) => pair[0] === key).map((pair) => pair[1]).join(", ");
  section("Settings", table(["", ...labels], [...keys].map((key) => [key, ...logs.map((log) => value(log, key))]), "settings"));
}

let drawnWidth;
function render() {
  if (drawnWidth === innerWidth) return;
  drawnWidth = innerWidth;
  document.title = `iolog report: ${logs.map((log) => log.name).join(" and ")}`;
  main.replaceChildren(html("h1", {}, document.title));
  summary();
  section("Findings", grid(eachLog(findings)));
  const all = pictures();
  section("Slowest requests", grid(eachLog(slowestRequests)));
  settings();
  all.forEach((chart) => chart.draw());
}
render();
addEventListener("resize", render);
