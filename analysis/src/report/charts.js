// The charts. Each is made for all logs at once, so that they share their scales.

// With more in view, requests are drawn only as sums.
const MAX_SINGLE = 2000;
const MAX_LANES = 48;
const isSingle = (shown) => shown.rows.length <= MAX_SINGLE;
const highest = (values, least = 1) => values.reduce((most, value) => Math.max(most, value ?? least), least);
const lowest = (values, most) => values.reduce((least, value) => Math.min(least, value ?? most), most);

function chart(title, legend, picture) {
  const keys = legend.map((name) => html("span", {}, html("b", { class: name }, "■ "), name));
  const heading = html("div", { class: "heading" }, html("h3", {}, title), html("div", { class: "legend" }, ...(picture ? keys : [])));
  return html("div", { class: "chart" }, heading, picture ?? note("Unknown: the log does not say."));
}

const titled = (title, log) => (logs.length > 1 ? `${title} (${"AB"[log.index]})` : title);
const stepText = (log, along, step) => [step, step + 1].map((edge) => position(log, along.edge(edge), along.width)).join(" to ");

// One request, which can be pointed at and clicked.
function shape({ log }, row, view, box) {
  const status = log.names[row.status];
  const classes = ["request", KINDS[row.kind], /^(failed|unfinished)/.test(status) && "amiss", view.request === keyOf(log, row) && "selected"];
  const tip = `${log.names[row.op]} #${row.id} ${log.names[row.place]}\n${row.latency == null ? status : time(row.latency)}`;
  return Object.assign(svg("rect", { ...box, class: classes.filter(Boolean).join(" "), "data-event": row.event }), { row, tip });
}

// `lines` gives each line's value for the totals of a step, or null.
function lineCharts(slices, width, view, { title, lines, format, isKnown, hasLabels }) {
  const isLatency = format === time;
  const valuesOf = ({ log, along }) =>
    Object.entries(lines).map(([name, value]) => ({ name, values: along.all.map((sums, step) => (isKnown(log) ? value(sums, along.seconds(step)) : null)) }));
  const dotsOf = (shown) => (isLatency && isSingle(shown) ? shown.rows.filter((row) => row.timed && row.at >= shown.from) : []);
  const values = slices.flatMap((shown) => [...valuesOf(shown).flatMap((line) => line.values), ...dotsOf(shown).map((row) => row.latency)]);
  const most = highest(values);
  // Latencies lie orders of magnitude apart, so their axis counts powers of ten.
  const level = isLatency ? (ns) => Math.log10(Math.max(ns, 1)) : (value) => value;
  const y = isLatency
    ? axis(Math.floor(level(lowest(values, most))), Math.floor(level(most)) + 1, (power) => time(10 ** power), 5)
    : axis(0, most, (value) => format(value), 3, { binary: format === byteRate, reach: true });
  return slices.map((shown) => {
    const { log, along } = shown;
    if (!isKnown(log)) return chart(titled(title, log), [], null);
    const all = valuesOf(shown);
    const describe = (at) => {
      const step = along.stepAt(at);
      return [stepText(log, along, step), ...all.map(({ name, values }) => `${name}: ${values[step] == null ? "none" : format(values[step])}`)];
    };
    const { root, px, py } = timeFrame(title, width, isLatency ? 130 : 96, shown, y, describe, hasLabels);
    const hasOnlyDots = isLatency && isSingle(shown) && shown.isWhole;
    for (const { name, values } of hasOnlyDots ? [] : all.toReversed()) {
      const parts = values.map((value, step) =>
        value == null ? "" : `${values[step - 1] == null ? "M" : "L"}${px(along.edge(step))} ${py(level(value))}H${px(along.edge(step + 1))}`);
      if (values.some(Boolean)) root.append(svg("path", { class: `line ${name}`, d: parts.join("") }));
    }
    for (const row of dotsOf(shown)) root.append(shape(shown, row, view, { x: px(row.at) - 2.5, y: py(level(row.latency)) - 2.5, width: 5, height: 5, rx: 2.5 }));
    return chart(titled(title, log), hasOnlyDots ? KINDS : Object.keys(lines), root);
  });
}

function offsetCharts(slices, width, view) {
  const title = "Offset";
  const placed = (shown) => shown.rows.filter((row) => row.length);
  const reach = ({ log, ...shown }) => shown.isWhole
    ? placed(shown).flatMap((row) => [row.offset, row.offset + row.length])
    : log.heat.filter(shown.isChosen).flatMap((cell) => [cell.band, cell.band + 1].map((band) => band * log.summary.band_bytes));
  const ends = slices.flatMap(reach);
  const [high, low] = [highest(ends), lowest(ends, highest(ends) - 1)];
  const y = axis(low, high, (offset, step) => bytes(offset, Math.min(digitsFor(offset, step), 7)), 6, { binary: true });
  return slices.map((shown) => {
    const { log } = shown;
    const bandBytes = shown.isWhole ? 2 ** Math.ceil(Math.log2(Math.max(1, (high - low) / 64))) : log.summary.band_bytes;
    const cells = new Map();
    const along = steps(shown, "heat", width / 5, (item, step) => {
      if (shown.isWhole && !item.length) return;
      const first = item.band ?? Math.floor(item.offset / bandBytes);
      const count = item.band != null ? 1 : clamp(Math.ceil((item.offset + item.length) / bandBytes) - first, 1, 65);
      for (let band = 0; band < count; band++) {
        const key = `${step} ${first + band}`;
        if (!cells.has(key)) cells.set(key, { step, band: first + band, counts: KINDS.map(() => 0) });
        cells.get(key).counts[item.kind] += item.count;
      }
    });
    const describe = (at, offset) => {
      const [step, band] = [along.stepAt(at), Math.floor(offset / bandBytes)];
      const counts = (cells.get(`${step} ${band}`)?.counts ?? []).flatMap((count, kind) => (count ? [`${KINDS[kind]}: ${whole(count)}`] : []));
      return [stepText(log, along, step), `offset ${whole(band * bandBytes)} to ${whole((band + 1) * bandBytes)}`, ...counts];
    };
    const { root, px, py } = timeFrame(title, width, 170, shown, y, describe);
    const box = (from, to, offset, end, least = 4) => {
      const height = Math.max(least, py(offset) - py(end));
      return { x: px(from), y: py(offset) - height, width: Math.max(least, px(to) - px(from)), height };
    };
    // One path for each colour and shade, since thousands of elements would be slow.
    const paths = new Map();
    const warmths = [...cells.values()].map((cell) => Math.log(highest(cell.counts)));
    const hottest = highest(warmths, 0);
    const coldest = Math.min(lowest(warmths, hottest), hottest - 1);
    for (const { step, band, counts } of shown.isWhole && isSingle(shown) ? [] : cells.values()) {
      const { x, y, width, height } = box(along.edge(step), along.edge(step + 1), band * bandBytes, (band + 1) * bandBytes, 1);
      // A rare kind gets more than its share of the colour, or a stray write would not show among reads.
      const weights = counts.map((count) => (count ? 1 + Math.round((2 * count) / highest(counts)) : 0));
      const key = [Math.round((7 * (Math.log(highest(counts)) - coldest)) / (hottest - coldest)), ...weights].join(" ");
      const [left, top, right, bottom] = [x, y, x + width, y + height].map((edge) => Math.round(edge + 0.001));
      paths.set(key, `${paths.get(key) ?? ""}M${left} ${top}H${right}V${bottom}H${left}z`);
    }
    for (const [key, d] of paths) {
      const [shade, ...weights] = key.split(" ").map(Number);
      let [colour, sum] = ["transparent", 0];
      weights.forEach((weight, kind) => {
        if (weight) colour = `color-mix(in oklch, var(--${KINDS[kind]}) ${(100 * weight) / (sum += weight)}%, ${colour})`;
      });
      root.append(svg("path", { style: `fill: ${colour}`, opacity: 0.3 + 0.1 * shade, d }));
    }
    const largestFirst = isSingle(shown) ? placed(shown).sort((a, b) => b.length - a.length) : [];
    for (const row of largestFirst) root.append(shape(shown, row, view, box(row.at, row.at + row.width, row.offset, row.offset + row.length)));
    return chart(titled(title, log), ["read", "write", ...(paths.size ? ["both"] : []), "other"], root);
  });
}

function requestChart(shown, width, view) {
  const { log, rows, from, to } = shown;
  const scale = (width - MARGIN.left - MARGIN.right) / (to - from);
  // Each takes the first lane that is free where it is drawn. When all are taken, they share.
  const freeFrom = [];
  const lanes = (isSingle(shown) ? rows : []).map((row, place) => {
    const left = (row.at - from) * scale;
    const free = freeFrom.findIndex((end) => end <= left);
    const lane = free >= 0 ? free : freeFrom.length < MAX_LANES ? freeFrom.length : place % MAX_LANES;
    freeFrom[lane] = left + Math.max(3, row.width * scale) + 1;
    return lane;
  });
  const laneHeight = clamp(Math.floor(170 / (freeFrom.length || 1)), 4, 14);
  const height = Math.max(42, freeFrom.length * laneHeight) + MARGIN.top + MARGIN.bottom;
  const { root, px, top, bottom, left } = timeFrame("Requests", width, height, shown, { low: 0, high: 1, ticks: [] }, () => [], true);
  for (const [low, high] of shown.isWhole ? [] : log.summary.stretches.filter(([low, high]) => low <= to && high >= from)) {
    root.prepend(svg("rect", { class: "stretch", x: px(low), y: top, width: Math.max(1, px(high) - px(low)), height: bottom - top }));
  }
  lanes.forEach((lane, place) => {
    const row = rows[place];
    const box = { x: px(row.at), width: Math.max(3, px(row.at + row.width) - px(row.at)) };
    // A flush concerns all that came before it, so it shades every lane.
    if (KINDS[row.kind] === "flush") root.prepend(svg("rect", { ...box, class: "area flush", opacity: 0.13, y: top, height: bottom - top }));
    root.append(shape(shown, row, view, { ...box, y: top + lane * laneHeight, height: laneHeight - 1 }));
  });
  if (!isSingle(shown)) root.append(svg("text", { x: left + 8, y: top + 26 }, "Zoom in to see single requests."));
  return chart(titled("Requests", log), KINDS, root);
}

function timeCharts(slices, width, view) {
  // A step with one request in it would show a rate that never was.
  const forRates = clamp(highest(slices.map((shown) => (shown.isWhole ? shown.rows.length / 3 : width))), 4, width / 5);
  const [coarse, fine] = [forRates, width / 5].map((most) => slices.map((shown) => ({ ...shown, along: totals(shown, most) })));
  const byKind = (kinds, value) => Object.fromEntries(kinds.map((name) => [name, (step, seconds) => value(step[KINDS.indexOf(name)], seconds)]));
  const top = (key, isSet) => (step) => (step.some((total) => total[isSet]) ? highest(step.map((total) => total[key]), 0) : null);
  const isTimed = (log) => log.timed;
  const all = [
    { title: "Throughput", format: byteRate, isKnown: isTimed, hasLabels: true, lines: byKind(["read", "write"], (total, seconds) => seconds && total.bytes / seconds) },
    { title: "IOPS", format: perSecond(amount), isKnown: isTimed, lines: byKind(KINDS, (total, seconds) => seconds && total.count / seconds) },
    {
      title: "Latency", format: time, isKnown: (log) => log.stats.latency_ns != null,
      lines: { ...byKind(KINDS, (total) => (total.timed ? total.latencySum / total.timed : null)), slowest: top("latencyMax", "timed") },
    },
    { title: "Queue depth", format: whole, isKnown: (log) => log.paired, lines: { highest: top("depth", "count") } },
  ];
  return [
    ...all.flatMap((lines) => lineCharts(lines.isKnown === isTimed ? coarse : fine, width, view, lines)),
    ...offsetCharts(slices, width, view),
    ...slices.map((shown) => requestChart(shown, width, view)),
  ];
}

function distributions(title, key, format, width) {
  const powerOf = (bucket) => (bucket.least ? Math.round(Math.log2(bucket.least)) : -1);
  const countsOf = ({ stats }) => {
    const counts = KINDS.map(() => new Map());
    for (const [name, op] of Object.entries(stats.requests)) {
      const own = counts.at(KINDS.indexOf(name));
      for (const bucket of op[key]?.buckets ?? []) own.set(powerOf(bucket), (own.get(powerOf(bucket)) ?? 0) + bucket.count);
    }
    return counts;
  };
  const all = logs.flatMap(countsOf).flatMap((counts) => [...counts]);
  const powers = all.map(([power]) => power);
  const edge = (power) => format(power < 0 ? 0 : 2 ** power);
  return logs.map((log) => {
    const counts = countsOf(log);
    if (!counts.some((own) => own.size)) return chart(titled(title, log), [], null);
    const describe = (at) => [
      `${edge(Math.floor(at))} to under ${edge(Math.floor(at) + 1)}`,
      ...counts.map((own, kind) => `${KINDS[kind]}: ${whole(own.get(Math.floor(at)) ?? 0)}`),
    ].join("\n");
    const x = axis(Math.min(...powers), Math.max(...powers) + 1, edge, Math.max(2, Math.floor(width / 85)));
    // The buckets double, so round times lie between their edges.
    if (format === time) {
      const decades = axis(x.low * Math.log10(2), x.high * Math.log10(2), edge, Math.max(2, Math.floor(width / 85))).ticks;
      if (decades.length > 1) x.ticks = decades.map((decade) => decade * Math.log2(10));
    }
    const y = axis(0, highest(all.map(([, count]) => count)), (count) => amount(count), 4, { reach: true });
    const { root, px, py, bottom } = frame(title, width, 150, x, y, describe);
    const barWidth = (0.84 * (px(x.low + 1) - px(x.low))) / KINDS.length;
    counts.forEach((own, kind) => own.forEach((count, power) => {
      const height = Math.max(1, bottom - py(count));
      root.append(svg("rect", { class: `area ${KINDS[kind]}`, x: px(power + 0.08) + kind * barWidth, y: bottom - height, width: barWidth, height }));
    }));
    return chart(titled(title, log), KINDS.filter((_, kind) => counts[kind].size), root);
  });
}
