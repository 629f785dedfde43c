// The sections of the page. Two logs stand side by side, on the same scales.

const main = document.querySelector("main");
const grid = (cells) => html("div", { class: "grid" }, ...cells);
const section = (title, ...children) => main.append(html("h2", {}, title), ...children);
const eachLog = (make) =>
  logs.map((log, index) => html("div", {}, ...(logs.length > 1 ? [html("h3", {}, labels[index])] : []), ...make(log)));

function summary() {
  const total = (stats, key, ops = Object.keys(stats.requests)) =>
    stats.requests.read[key] == null ? null : ops.reduce((sum, op) => sum + stats.requests[op][key], 0);
  const figures = [
    [logs.some((log) => log.is_folder) ? "Requests on contents" : "Requests", whole, (stats) => total(stats, "count")],
    ...(logs.some((log) => log.is_folder) ? [["Name operations", whole, (stats) => Object.values(stats.name_ops ?? {}).reduce((sum, count) => sum + count, 0)]] : []),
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
    const nameOps = Object.entries(stats.name_ops ?? {}).map(([name, count]) => [name, whole(count), "", "", "", ""]);
    return [table(["Operation", "Count", "Bytes", "Median", "99th", "Slowest"], [...used.map(cells), ...nameOps])];
  });
  const overall = table(["", ...labels, ...(logs.length > 1 ? ["B ÷ A"] : [])], rows);
  section("Summary", grid([overall, html("div", {}, ...operations)]));
}

function findings(log) {
  const { lint, cut_off } = log;
  const item = (finding, place) => {
    const rows = log.finding_events[place].map((event) => log.byEvent.get(event)).filter(Boolean);
    const links = rows.flatMap((row) => [" ", requestLink(log, row, `Show #${log.exact(row).id}`)]);
    return html("li", {}, html("b", { class: finding.severity }, `${finding.severity} ${finding.kind}: `), finding.message, ...links);
  };
  const counts = lint.counts.map((sort) => `${whole(sort.count)} ${sort.kind} (${sort.severity})`);
  const notes = [
    !log.is_folder && `Reads: ${bytes(lint.judged_bytes)} judged, ${bytes(lint.unjudged_bytes)} not.`,
    lint.findings.length < lint.errors + lint.warnings && "Only the first of each kind are listed; iolog lint lists more.",
    lint.unknown.length && `This log cannot show: ${lint.unknown.join(", ")}.`,
    lint.gaps && `Events were lost in ${whole(lint.gaps)} places.`,
    cut_off && "The log is cut off.",
    ...lint.doubts.map((doubt) => `The recording is in doubt: ${doubt}.`),
  ];
  return [html("p", {}, counts.join(", ") || "No findings."), html("ul", { class: "findings" }, ...lint.findings.map(item)), note(notes.filter(Boolean).join(" "))];
}

function settings() {
  const keys = new Set(logs.flatMap((log) => log.settings.map(([key]) => key)));
  const value = (log, key) => log.settings.filter((pair) => pair[0] === key).map((pair) => pair[1]).join(", ");
  section("Settings", table(["", ...labels], [...keys].map((key) => [key, ...logs.map((log) => value(log, key))]), "settings"));
}

// What must be known before the charts are believed.
function lead(log) {
  const { errors, warnings, gaps, doubts } = log.lint;
  const sentences = [
    `${log.is_part ? "The chosen part of " : ""}${labels[log.index]} has ${counted(log.count, "request")}, and lint finds ${counted(errors, "error")} and ${counted(warnings, "warning")}.`,
    (gaps || doubts.length || log.cut_off) && "The log is not whole or is in doubt; the findings say why.",
    log.timed && log.untimed_requests && `${whole(log.untimed_requests)} requests have no time and are not drawn.`,
    log.mark_count > log.marks.length && `Only ${whole(log.marks.length)} of its ${whole(log.mark_count)} marks are drawn.`,
  ];
  return html("p", {}, sentences.filter(Boolean).join(" "));
}

document.title = `iolog report: ${logs.map((log) => log.name).join(" and ")}`;
main.replaceChildren(html("h1", {}, document.title), ...logs.map(lead), explorer);
section("Findings", grid(eachLog(findings)));
summary();
const bars = html("div", { class: "columns" });
section("Distributions", note("These, the summary and the findings do not follow the view."), bars);
settings();
main.append(panel);

let drawnWidth;
function drawAll() {
  if (drawnWidth === main.clientWidth) return;
  drawnWidth = main.clientWidth;
  const width = layOut(bars, 2);
  bars.replaceChildren(...distributions("Requests by latency", "latency_ns", time, width), ...distributions("Requests by size", "size_bytes", bytes, width));
  draw();
}
drawAll();
addEventListener("resize", drawAll);
addEventListener("popstate", draw);
