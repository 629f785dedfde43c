// The view, which lives in the URL's fragment, and the ways to change it.

const keyOf = (log, row) => `${"AB"[log.index]}${row.event}`;
const NARROWEST = 10;

function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^-?\d+$/.test(given.get(name)) ? Number(given.get(name)) : everything[name]);
  const from = clamp(number("from"), everything.from, Math.max(everything.from, everything.to - NARROWEST));
  const to = Math.max(Math.min(number("to"), everything.to), from + Math.max(NARROWEST, from / 2 ** 44));
  return { ...Object.fromEntries([...FILTERS, "request"].map((name) => [name, given.get(name)])), from, to };
}

function linkTo(change) {
  const view = { ...currentView(), ...change };
  Object.assign(view, { from: Math.ceil(view.from), to: Math.floor(view.to) });
  return `#${new URLSearchParams(Object.entries(view).filter(([name, value]) => value != null && value !== everything[name]))}`;
}

// Through the history, so that Back undoes it. The browser would scroll to the top for an empty fragment.
function go(change) {
  history.pushState(null, "", linkTo(change));
  draw();
}

function selected(view) {
  const [, letter, event] = /^([AB])(\d+)$/.exec(view.request) ?? [];
  const log = logs["AB".indexOf(letter)];
  const row = log?.byEvent.get(Number(event));
  return row && { log, row };
}

// The view that shows a request among its neighbours, as far as those were kept.
function around(log, row) {
  if (row.at == null) return { request: keyOf(log, row) };
  const [low, high] = log.summary?.stretches.find(([low, high]) => low <= row.at && row.at <= high) ?? (log.summary ? [row.at, row.at] : [log.low, log.high]);
  const place = log.rows.indexOf(row);
  const [before, after] = [-25, 25].map((by) => log.rows[clamp(place + by, 0, log.rows.length - 1)].at);
  const from = Math.max(low, Math.min(before, row.at - row.width / 4));
  const to = Math.max(row.at + row.width, Math.min(high, Math.max(after, row.at + row.width * 1.25)));
  return { from: toView(log, from), to: toView(log, to), request: keyOf(log, row) };
}

// It leaves out the filters that would hide the request.
function requestLink(log, row, text) {
  const change = () => {
    const view = currentView();
    return { ...around(log, row), ...Object.fromEntries(FILTERS.filter((name) => view[name] !== filterName(log, name, row[name])).map((name) => [name, null])) };
  };
  const onclick = (event) => {
    event.preventDefault();
    go(change());
    explorer.scrollIntoView();
    explorer.focus({ preventScroll: true });
  };
  return html("a", { href: linkTo(change()), onclick }, text);
}

function zoom(factor, shift = 0) {
  const view = currentView();
  const chosen = selected(view);
  const at = chosen?.row.at == null ? null : toView(chosen.log, chosen.row.at + chosen.row.width / 2);
  const middle = factor < 1 && at != null && at >= view.from && at <= view.to ? at : (view.from + view.to) / 2;
  const span = Math.min((view.to - view.from) * factor, everything.to - everything.from);
  const from = Math.round(clamp(middle - span / 2 + shift * span, everything.from, everything.to - span));
  go({ from, to: from + span });
}

function selectNext(by) {
  const view = currentView();
  const { log, row } = selected(view) ?? { log: logs[0] };
  const [rows, shown] = [log.rows.filter(passes(log, view)), slice(log, view)];
  const next = rows.includes(row) ? rows[rows.indexOf(row) + by] : shown.rows.at(by > 0 ? 0 : -1);
  if (next) go(isSingle(shown) && shown.rows.includes(next) ? { request: keyOf(log, next) } : around(log, next));
}

// Each has its button's text, its name, its keys and its work.
const ACTIONS = [
  ["+", "Zoom in", ["+", "="], () => zoom(0.5)],
  ["−", "Zoom out", ["-"], () => zoom(2)],
  ["←", "Earlier", ["ArrowLeft"], () => zoom(1, -0.25)],
  ["→", "Later", ["ArrowRight"], () => zoom(1, 0.25)],
  ["All", "Show the whole log", ["0"], () => go(everything)],
  [null, "Next request", ["n"], () => selectNext(1)],
  [null, "Previous request", ["p"], () => selectNext(-1)],
  [null, "Close the request", ["Escape"], () => currentView().request && go({ request: null })],
];

addEventListener("keydown", (event) => {
  const action = ACTIONS.find(([, , keys]) => keys.includes(event.key));
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches?.("select")) return;
  event.preventDefault();
  action[3]();
});

function filterMenu(filter) {
  const names = new Set();
  for (const log of logs) {
    for (const name of new Set((log.series ?? log.rows).map((item) => item[filter]))) names.add(filterName(log, filter, name));
  }
  const title = { op: "Operation", process: "Process", place: logs.some((log) => log.is_folder) ? "Path" : "Disk" }[filter];
  const onchange = ({ target }) => go({ [filter]: target.value || null });
  const menu = html("select", { name: filter, onchange }, html("option", { value: "" }, "all"));
  for (const name of [...names].sort()) menu.append(html("option", { value: name }, name));
  return html("label", names.size > 1 ? {} : { hidden: "" }, title, menu);
}

// Each word is quoted for a POSIX shell, and none that comes from a log can pass for a flag.
function commands(log, row, exact) {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const undashed = (path) => (path.startsWith("-") ? `./${path}` : path);
  const [path, ...flags] = log.words ?? ["LOG"];
  const line = (name, ...words) => ["iolog", name, undashed(path), ...words, ...flags].map(quote).join(" ");
  const end = `event:${exact.event + (exact.toEnd ?? 0n)}`;
  const place = log.altered_names.includes(row.place) ? "NAME" : log.names[row.place];
  const disk = place && !flags.some((flag) => flag.startsWith("--device=")) ? [`--device=${place}`] : [];
  const subject = log.is_folder ? [undashed(place.replace(/ \(removed\)$/, ""))] : row.length && [`${exact.offset}+${exact.length}`, ...disk];
  const until = disk.length && !log.device_keeps_numbers ? [] : ["--until", end];
  return [
    log.has_data && [log.is_folder ? "The folder just after it" : "The disk just after it (add its base, if any)", line("serve", "--at", end, ...(log.is_folder ? ["--mount", "then"] : []))],
    subject && [`What touched ${log.is_folder ? "this path" : "these bytes"}${until.length ? " up to then" : " (with other request numbers)"}`, line("blame", ...subject, ...until)],
    ["The events meanwhile", line("dump", "--from", `event:${exact.event}`, "--until", end)],
  ].filter(Boolean);
}

function details({ log, row }) {
  const exact = log.exact(row);
  const name = (key) => log.names[row[key]];
  const seconds = (ns) => `${ns / 10n ** 9n}.${String(ns % 10n ** 9n).padStart(9, "0")} s`;
  const mark = log.marks.findLast((mark) => mark.event < row.event);
  const facts = [
    [log.is_folder ? "Path" : "Disk", name("place")],
    [row.length == null ? "Size" : "Bytes", exact.offset != null && (row.length == null ? `${exact.offset}` : `${exact.offset}+${exact.length}`)],
    ["Also", name("note")],
    ["Start", `${exact.time == null ? "" : `${seconds(exact.time)}, `}event ${exact.event}`],
    ["Latency", time(row.latency, 4)],
    ["Result", name("status") || "unknown"],
    ["Process", name("process") || "unknown"],
    ["Code", name("site")],
    ["Queue", `${row.queue}${log.paired ? `, with ${whole(row.depth)} in flight` : ""}`],
    ["After mark", (log.marks.length === log.mark_count || mark !== log.marks.at(-1)) && mark?.name],
  ];
  const list = (kind, pairs) => html("dl", { class: kind }, ...pairs.map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value))));
  return [
    html("button", { "aria-label": "Close the request", onclick: () => go({ request: null }) }, "×"),
    html("h3", {}, titled(`${name("op")} #${exact.id}`, log)),
    list("facts", facts.filter(([, value]) => value)),
    list("commands", commands(log, row, exact).map(([purpose, line]) => [purpose, html("code", {}, line)])),
  ];
}

// Says what the charts are made of.
function coverage({ log, from, to, rows, isWhole, pooled }) {
  const span = (width) => (log.timed ? time(width) : `${whole(width)} events`);
  const text = isWhole
    ? `${counted(rows.length, "request")} in view, over ${span(to - from)}.`
    : pooled.map((name) => `This log has no sums for ${name}: any such requests are among (others), so empty charts prove nothing. `).join("") +
      `Summarised: the charts show sums over ${span(log.summary.series.width)} or more, and offsets over ${span(log.summary.heat.width)}. ` +
      `Of the requests in view, ${whole(rows.length)} were kept whole: the slowest, those in findings, and all in the shaded stretches. ` +
      `A report of this part, made with --from and --until, has more.`;
  return html("p", { class: isWhole ? "note" : "note summarised" }, logs.length > 1 ? `${"AB"[log.index]}: ${text}` : text);
}

function slowest({ log, rows, isWhole }) {
  const timed = rows.filter((row) => row.timed).sort((a, b) => b.latency - a.latency).slice(0, 10);
  const cells = (row) => [
    requestLink(log, row, `${log.names[row.op]} #${log.exact(row).id}`), time(row.latency), time(row.time, 6),
    [log.names[row.place], row.length && `${log.exact(row).offset}+${log.exact(row).length}`].filter(Boolean).join(" "), log.names[row.process] || "unknown",
  ];
  const body = timed.length ? table(["Request", "Latency", "Start", "Place", "Process"], timed.map(cells)) : note("No request here has a latency.");
  return html("div", { class: "slowest" }, html("h3", {}, titled(isWhole ? "Slowest in view" : "Slowest in view, of those kept", log)), body);
}

const buttons = ACTIONS.filter(([text]) => text).map(([text, name, , onclick]) => html("button", { title: name, "aria-label": name, onclick }, text));
const toolbar = html("div", { class: "toolbar" }, html("span", {}, ...buttons), ...FILTERS.map(filterMenu));
const [notes, pictures] = [html("div", { id: "coverage", role: "status" }), html("div", { class: "columns" })];
const panel = html("aside", { id: "details", "aria-live": "polite" });
const help = note("Drag over a chart to zoom, and click a request for its details. Keys: + and − zoom, ← and → move, 0 shows all, n and p step through requests.");
const explorer = html("section", { id: "explorer", tabindex: "-1" }, toolbar, help, notes, pictures);

// The width of each of `count` columns, or of the only one if the window has no room for more.
function layOut(grid, count) {
  const columns = grid.clientWidth >= 440 * count ? count : 1;
  grid.style.gridTemplateColumns = `repeat(${columns}, minmax(0, 1fr))`;
  return Math.floor((grid.clientWidth - 28 * (columns - 1)) / columns);
}

function draw() {
  const view = currentView();
  const [slices, chosen] = [logs.map((log) => slice(log, view)), selected(view)];
  for (const menu of toolbar.querySelectorAll("select")) menu.value = view[menu.name] ?? "";
  document.getElementById("tip").hidden = true;
  notes.replaceChildren(...slices.map(coverage));
  pictures.replaceChildren(...timeCharts(slices, layOut(pictures, logs.length), view), ...slices.map(slowest));
  panel.replaceChildren(...(chosen ? details(chosen) : []));
  panel.hidden = !chosen;
}
