// The logs' requests and sums, and which of them a view shows.

// In the order of rows.rs and digest.rs. Those with a question mark are stored as one more, or as 0.
const ROW = "event id place op process status note site queue depth time? latency? toEnd? offset? length?";
const KEY = "bin place op process band";
const FILTERS = ["place", "op", "process"];
const KINDS = ["read", "write", "flush", "other"];

// Gives a function that reads the record at a place in `text`. It counts in BigInts where every digit matters.
function reader(layout, text, number = Number) {
  const fields = layout.split(" ").map((field) => [field.replace("?", ""), field.endsWith("?")]);
  const [zero, one, base] = [0, 1, 128].map(number);
  return (first) => {
    const record = { first, next: first };
    for (const [name, isOptional] of fields) {
      let value = zero;
      for (let weight = one, byte = 128; byte >= 128; weight *= base) {
        byte = text.charCodeAt(record.next++);
        value += number(byte & 127) * weight;
      }
      record[name] = !isOptional ? value : value ? value - one : null;
    }
    return record;
  };
}

function records(layout, text) {
  const [read, all] = [reader(layout, text), []];
  for (let next = 0; next < text.length; next = all.at(-1).next) all.push(read(next));
  return all;
}

// A request and a cell of sums get the same fields, so that a chart can be made of either.
function load(log, index) {
  const { names, timed, low, high, summary } = log.requests;
  const kindOf = (item) => (KINDS.includes(names[item.op]) ? KINDS.indexOf(names[item.op]) : 3);
  const text = atob(log.requests.rows);
  const all = records(ROW, text);
  for (const row of all) {
    Object.assign(row, {
      at: timed ? row.time : row.event, width: (timed ? row.latency : row.toEnd) ?? 0, kind: kindOf(row),
      count: 1, bytes: row.length ?? 0, timed: Number(row.latency != null), latencySum: row.latency ?? 0, latencyMax: row.latency ?? 0,
    });
  }
  const cells = (sums, numbers) =>
    records(`${KEY} ${numbers}`, atob(sums.cells)).map((cell) => Object.assign(cell, { at: low + cell.bin * sums.width, kind: kindOf(cell) }));
  const marks = log.marks.map((mark) => ({ ...mark, at: timed ? mark.time_ns : mark.event })).filter((mark) => mark.at != null);
  return {
    ...log, ...log.requests, index, marks,
    // A mark may come before the first request, or after the last.
    low: Math.min(low, ...marks.map((mark) => mark.at)), high: Math.max(high, low + 1, ...marks.map((mark) => mark.at)), firstBinAt: low,
    rows: all.filter((row) => row.at != null).sort((a, b) => a.at - b.at || a.event - b.event),
    byEvent: new Map(all.map((row) => [row.event, row])),
    exact: (row) => reader(ROW, text, BigInt)(row.first),
    series: summary && cells(summary.series, "count bytes timed latencySum latencyMax depth"),
    heat: summary && cells(summary.heat, "count"),
  };
}

const logs = JSON.parse(document.getElementById("logs").textContent).map(load);
const labels = logs.map((log, index) => (logs.length > 1 ? `${"AB"[index]}: ${log.name}` : log.name));

// A view is in the first log's terms. The second begins where that does, and is stretched if only one has times.
const scaleOf = (log) => (log.timed === logs[0].timed ? 1 : (log.high - log.low) / (logs[0].high - logs[0].low));
const toLog = (log, at) => log.low + (at - logs[0].low) * scaleOf(log);
const toView = (log, at) => logs[0].low + (at - log.low) / scaleOf(log);
const everything = { from: logs[0].low, to: Math.max(...logs.map((log) => toView(log, log.high))) };

// What a filter calls a name. In a summarised log, the rarer ones share their sums.
function filterName(log, filter, name) {
  const isPooled = filter !== "op" && log.summary && !log.summary[filter].includes(name);
  return log.names[isPooled ? log.summary.others : name] || "(none)";
}

function passes(log, view) {
  const chosen = FILTERS.filter((filter) => view[filter] != null);
  return (item) => chosen.every((filter) => [filterName(log, filter, item[filter]), log.names[item[filter]] || "(none)"].includes(view[filter]));
}

// The view's filters whose requests may be among this log's pooled sums, where they cannot be told apart.
function pooledFilters(log, view) {
  const isOwn = (filter) => [log.summary.others, ...log.summary[filter]].some((name) => filterName(log, filter, name) === view[filter]);
  return ["place", "process"].filter((filter) => view[filter] != null && !isOwn(filter) && log.series.some((cell) => cell[filter] === log.summary.others));
}

// What a view shows of one log. It `isWhole` if every request in flight there has been kept.
function slice(log, view) {
  const [from, to] = [toLog(log, view.from), toLog(log, view.to)];
  const isChosen = passes(log, view);
  const isWhole = !log.summary || log.summary.stretches.some(([low, high]) => low <= from && to <= high);
  const rows = log.rows.filter((row) => row.at <= to && row.at + row.width >= from && isChosen(row));
  const pooled = isWhole ? [] : pooledFilters(log, view).map((filter) => view[filter]);
  return { log, from, to, isChosen, isWhole, rows, pooled };
}

// Cuts a slice into at most `most` steps, of whole bins if it is made of sums. `add` is given each item with its step.
function steps({ log, from, to, isChosen, isWhole, rows }, sums, most, add) {
  const unit = isWhole ? 1 : log.summary[sums].width;
  const width = unit * Math.ceil((to - from + 1) / Math.floor(most) / unit);
  const first = isWhole ? from : log.firstBinAt + Math.floor((from - log.firstBinAt) / width) * width;
  const count = Math.floor((to - first) / width) + 1;
  const stepAt = (at) => Math.floor((at - first) / width);
  for (const item of isWhole ? rows : log[sums]) {
    const step = stepAt(item.at);
    if (step >= 0 && step < count && (isWhole || isChosen(item))) add(item, step);
  }
  const edge = (step) => first + step * width;
  // The last step can be cut short, and a sliver of one has no rate.
  const seconds = (step) => {
    const length = Math.min((isWhole ? to : log.high) + 1 - edge(step), width);
    return length < width / 2 ? null : length / 1e9;
  };
  return { width, count, stepAt, edge, seconds };
}

// For each step and each kind, what its requests add up to.
function totals(shown, most) {
  const all = [];
  const empty = () => ({ count: 0, bytes: 0, timed: 0, latencySum: 0, latencyMax: 0, depth: 0 });
  const along = steps(shown, "series", most, (item, step) => {
    const total = (all[step] ??= KINDS.map(empty))[item.kind];
    total.count += item.count;
    total.bytes += item.bytes;
    total.timed += item.timed;
    total.latencySum += item.latencySum;
    total.latencyMax = Math.max(total.latencyMax, item.latencyMax);
    total.depth = Math.max(total.depth, item.depth);
  });
  return { ...along, all: Array.from({ length: along.count }, (_, step) => all[step] ?? KINDS.map(empty)) };
}
