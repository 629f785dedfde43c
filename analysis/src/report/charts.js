"use strict";
// Units and charts. Text reaches the page only as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(step, units) {
  return (value, digits = 3) => {
    if (value == null) return "unknown";
    let power = 0;
    for (; value >= step && power < units.length - 1; power++) value /= step;
    return `${value >= 1000 ? Math.round(value) : Number(value.toPrecision(digits))}${units[power]}`;
  };
}
const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
const time = scaled(1000, [" ns", " µs", " ms", " s"]);
const amount = scaled(1000, ["", "k", "M", "G", "T"]);
const whole = (value) => (value == null ? "unknown" : Math.round(value).toLocaleString("en"));
const perSecond = (unit) => (value) => (value == null ? "unknown" : `${unit(value)}/s`);
const byteRate = perSecond(bytes);

// An axis with round ticks: whole numbers, and powers of two for bytes.
function axis(low, high, format, most, binary = false) {
  const rough = Math.max((high - low) / most, 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = binary ? 2 ** Math.ceil(Math.log2(rough)) : decade * [1, 2, 5, 10].find((n) => n * decade >= rough);
  const first = Math.ceil(low / step) * step;
  const ticks = Array.from({ length: most + 1 }, (_, n) => first + n * step).filter((tick) => tick <= high);
  return { low, high: Math.max(high, low + 1), format, ticks };
}

// Draws the axes. `describe` words the values under the pointer.
function frame(width, height, x, y, describe) {
  const [left, right, top, bottom] = [78, width - 26, 8, height - 22];
  const root = svg("svg", { width, height, role: "img" });
  const px = (value) => left + ((value - x.low) / (x.high - x.low)) * (right - left);
  const py = (value) => bottom - ((value - y.low) / (y.high - y.low)) * (bottom - top);
  for (const tick of y.ticks) {
    root.append(
      svg("line", { class: "rule", x1: left, x2: right, y1: py(tick), y2: py(tick) }),
      svg("text", { x: left - 6, y: py(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    );
  }
  for (const tick of x.ticks) {
    root.append(
      svg("line", { class: "rule", x1: px(tick), x2: px(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: px(tick), y: height - 5, "text-anchor": "middle" }, x.format(tick)),
    );
  }
  const tip = document.getElementById("tip");
  root.onpointermove = (event) => {
    const box = root.getBoundingClientRect();
    const across = (event.clientX - box.left - left) / (right - left);
    const up = (bottom - (event.clientY - box.top)) / (bottom - top);
    const inside = across >= 0 && across < 1 && up >= 0 && up < 1;
    tip.textContent = inside ? describe(x.low + across * (x.high - x.low), y.low + up * (y.high - y.low)) : "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  };
  root.onpointerleave = () => (tip.hidden = true);
  return { root, px, py, top, bottom };
}

// How a log's bins and marks lie along the horizontal axis, which spans `span` from its first bin.
function clock(log, span, width) {
  const { first_bin, bin_width, bins } = log.timeline;
  const low = first_bin * bin_width;
  const digits = Math.min(12, 3 + Math.max(0, Math.ceil(Math.log10((low + span) / span))));
  const format = log.timed ? (ns) => time(ns, digits) : (number) => `event ${whole(number)}`;
  const index = (at) => Math.floor((at - low) / bin_width);
  const marks = log.marks
    .map((mark) => ({ name: mark.name, at: log.timed ? mark.time_ns : mark.event }))
    .filter((mark) => mark.at != null && mark.at >= low && mark.at <= low + span);
  return {
    x: axis(low, low + span, format, Math.max(2, Math.floor(width / 110))),
    edge: (bin) => low + bin * bin_width,
    index,
    describe(at, lines) {
      if (!bins[index(at)]) return "";
      const near = marks.filter((mark) => Math.abs(mark.at - at) <= span / 100).slice(0, 5);
      const from = low + index(at) * bin_width;
      const heading = `${format(from)} to ${format(from + bin_width)}`;
      return [heading, ...lines(index(at)), ...near.map((mark) => `mark: ${mark.name}`)].join("\n");
    },
    drawMarks({ root, px, top, bottom }) {
      for (const { at } of marks) root.append(svg("line", { class: "mark", x1: px(at), x2: px(at), y1: top, y2: bottom }));
    },
  };
}

// Each line has a name, a colour and a value or null for each bin.
function lineChart(width, log, span, lines, [lowest, highest], format) {
  const along = clock(log, span, width);
  const values = (bin) => lines.map((line) => `${line.name}: ${line.values[bin] == null ? "none" : format(line.values[bin])}`);
  // Latencies lie orders of magnitude apart, so their axis counts powers of ten.
  const level = format === time ? (ns) => Math.log10(Math.max(ns, 1)) : (value) => value;
  const y = format === time
    ? axis(Math.floor(level(lowest)), Math.ceil(level(highest)), (power) => time(10 ** power), 6)
    : axis(0, highest, format, 4, format === byteRate);
  const plot = frame(width, 150, along.x, y, (at) => along.describe(at, values));
  along.drawMarks(plot);
  for (const { values, colour } of lines.toReversed()) {
    const steps = values.map((value, bin) => {
      if (value == null) return "";
      const point = `${plot.px(along.edge(bin))} ${plot.py(level(value))}`;
      return `${values[bin - 1] == null ? "M" : "L"}${point}H${plot.px(along.edge(bin + 1))}`;
    });
    plot.root.append(svg("path", { d: steps.join(""), fill: "none", stroke: colour, "stroke-width": 1.5 }));
  }
  return plot.root;
}

function heatMap(width, log, span, colours) {
  const { bins, row_bytes } = log.timeline;
  const along = clock(log, span, width);
  let [rows, hottest] = [1, 1];
  for (const counts of bins.flatMap((bin) => bin.heat)) {
    rows = Math.max(rows, counts.findLastIndex((count) => count > 0) + 1);
    hottest = Math.max(hottest, ...counts);
  }
  const describe = (at, offset) => {
    const row = Math.floor(offset / row_bytes);
    return along.describe(at, (bin) => [
      `offset ${bytes(row * row_bytes)} to ${bytes((row + 1) * row_bytes)}`,
      `reads: ${whole(bins[bin].heat[0][row])}, changes: ${whole(bins[bin].heat[1][row])}`,
    ]);
  };
  const plot = frame(width, 240, along.x, axis(0, rows * row_bytes, bytes, 6, true), describe);
  along.drawMarks(plot);
  const size = { width: plot.px(along.edge(1)) - plot.px(along.edge(0)), height: plot.py(0) - plot.py(row_bytes) };
  bins.forEach(({ heat: [reads, changes] }, bin) => {
    reads.forEach((_, row) => {
      const count = reads[row] + changes[row];
      if (!count) return;
      const opacity = Math.min(1, 0.3 + (0.7 * Math.log(1 + count)) / Math.log(1 + hottest));
      const colour = `color-mix(in srgb, ${colours[0]} ${(100 * reads[row]) / count}%, ${colours[1]})`;
      const place = { x: plot.px(along.edge(bin)), y: plot.py((row + 1) * row_bytes) };
      plot.root.append(svg("rect", { ...place, ...size, opacity, style: `fill: ${colour}` }));
    });
  });
  return plot.root;
}

const powerOf = (bucket) => (bucket.least ? Math.round(Math.log2(bucket.least)) : -1);

// Each set has a name, a colour and buckets. `all` holds every bucket that the axes must fit.
function barChart(width, sets, all, format) {
  const [low, high] = [Math.min(...all.map(powerOf)), Math.max(...all.map(powerOf)) + 1];
  const edge = (power) => format(power < 0 ? 0 : 2 ** power);
  const count = (set, power) => set.buckets.find((bucket) => powerOf(bucket) === power)?.count ?? 0;
  const describe = (at) => {
    const power = Math.floor(at);
    const counts = sets.map((set) => `${set.name}: ${whole(count(set, power))}`);
    return [`${edge(power)} to under ${edge(power + 1)}`, ...counts].join("\n");
  };
  const y = axis(0, Math.max(...all.map((bucket) => bucket.count)), amount, 4);
  const plot = frame(width, 150, axis(low, high, edge, Math.max(2, Math.floor(width / 85))), y, describe);
  const barWidth = (0.84 * (plot.px(1) - plot.px(0))) / sets.length;
  sets.forEach((set, place) => {
    for (const bucket of set.buckets) {
      const height = Math.max(1, plot.bottom - plot.py(bucket.count));
      const x = plot.px(powerOf(bucket) + 0.08) + place * barWidth;
      plot.root.append(svg("rect", { x, y: plot.bottom - height, width: barWidth, height, fill: set.colour }));
    }
  });
  return plot.root;
}
