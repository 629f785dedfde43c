// Axes, and what the pointer does over them.

const MARGIN = { left: 76, right: 30, top: 8, bottom: 20 };

// An axis with round ticks: whole numbers, and powers of two for bytes. With `reach`, it ends on a tick.
function axis(low, high, format, most, { binary = false, reach = false } = {}) {
  const rough = Math.max((high - low) / most, 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = binary ? 2 ** Math.ceil(Math.log2(rough)) : decade * [1, 2, 5, 10].find((n) => n * decade >= rough);
  const [first, end] = [Math.ceil(low / step) * step, reach ? Math.ceil(high / step) * step : high];
  const ticks = Array.from({ length: most + 1 }, (_, n) => first + n * step).filter((tick) => tick <= end);
  return { low, high: end > low ? end : low + Math.max(1, low / 2 ** 40), format: (tick) => format(tick, step), ticks };
}

// Enough digits to tell a value from one that is `step` away.
const digitsFor = (value, step) => clamp(2 + Math.ceil(Math.log10(Math.abs(value) / step + 1)), 3, 17);
const position = (log, at, step) => (log.timed ? time(at, digitsFor(at, step)) : `event ${whole(at)}`);

// Draws the axes. `describe` words the values under the pointer.
function frame(title, width, height, x, y, describe, headroom = 0) {
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top + headroom, height - MARGIN.bottom];
  const root = svg("svg", { width, height, role: "img", "aria-label": title });
  // Clamped, so that nothing is drawn over the labels.
  const px = (value) => left + clamp((value - x.low) / (x.high - x.low), 0, 1) * (right - left);
  const py = (value) => bottom - clamp((value - y.low) / (y.high - y.low), 0, 1) * (bottom - top);
  const xAt = (event) => x.low + ((event.clientX - root.getBoundingClientRect().left - left) / (right - left)) * (x.high - x.low);
  const yAt = (event) => y.low + ((bottom - event.clientY + root.getBoundingClientRect().top) / (bottom - top)) * (y.high - y.low);
  root.append(svg("line", { class: "rule", x1: left, x2: right, y1: bottom, y2: bottom }));
  for (const tick of y.ticks) {
    root.append(
      svg("line", { class: "rule", x1: left, x2: right, y1: py(tick), y2: py(tick) }),
      svg("text", { x: left - 6, y: py(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    );
  }
  for (const tick of x.ticks) {
    const anchor = px(tick) + 3.3 * x.format(tick).length > width ? "end" : "middle";
    root.append(
      svg("line", { class: "rule", x1: px(tick), x2: px(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { class: "tick", x: px(tick), y: height - 4, "text-anchor": anchor }, x.format(tick)),
    );
  }
  const tip = document.getElementById("tip");
  root.addEventListener("pointermove", (event) => {
    const [across, up] = [xAt(event), yAt(event)];
    const isInside = across >= x.low && across < x.high && up >= y.low && up < y.high;
    tip.textContent = event.target.tip ?? (isInside ? describe(across, up) : "");
    tip.hidden = !tip.textContent;
    tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  });
  root.addEventListener("pointerleave", () => (tip.hidden = true));
  return { root, px, py, xAt, left, right, top, bottom };
}

// A frame over a slice's time, with its marks. A drag zooms, and a click on a request selects it.
function timeFrame(title, width, height, { log, from, to }, y, describe, hasLabels = false) {
  const marks = log.marks.filter((mark) => mark.at >= from && mark.at <= to);
  const labelWidth = Math.max(width / 14, 7 * (log.timed ? digitsFor(to, (to - from) / 10) + 4 : position(log, to).length + 2));
  const x = axis(from, to, (at, step) => position(log, at, step), Math.max(2, Math.floor((width - MARGIN.left - MARGIN.right) / labelWidth)));
  const withMarks = (at, up) => {
    const near = marks.filter((mark) => Math.abs(mark.at - at) <= (to - from) / 150).slice(0, 5);
    return [...describe(at, up), ...near.map((mark) => `mark: ${mark.name}`)].join("\n");
  };
  const headroom = hasLabels && log.marks.length ? 12 : 0;
  const plot = frame(title, width, height + headroom, x, y, withMarks, headroom);
  const { root, px, xAt, top, bottom } = plot;
  root.classList.add("timed");
  root.append(svg("path", { class: "mark", d: marks.map((mark) => `M${px(mark.at)} ${top - headroom}V${bottom}`).join("") }));
  // A label that would lie over the one before it waits for a closer view.
  let freeFrom = 0;
  for (const { name, at } of headroom ? marks : []) {
    const text = [...name].length > 24 ? `${[...name].slice(0, 23).join("")}…` : name;
    const left = Math.min(px(at) + 3, width - 6.8 * text.length);
    if (left < freeFrom) continue;
    root.append(svg("text", { class: "label", x: left, y: top - 8 }, text));
    freeFrom = left + 6.8 * text.length + 6;
  }

  let drag = null;
  const band = svg("rect", { class: "band", y: top, height: bottom - top, width: 0 });
  const ends = (event) => [drag.at, clamp(xAt(event), from, to)].sort((a, b) => a - b);
  root.append(band);
  root.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { at: clamp(xAt(event), from, to), row: event.target.row };
    root.setPointerCapture(event.pointerId);
  });
  root.addEventListener("pointermove", (event) => {
    const [low, high] = drag ? ends(event).map(px) : [0, 0];
    fill(band, { x: low, width: high - low }, []);
  });
  root.addEventListener("pointercancel", () => (drag = null));
  root.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const [low, high] = ends(event);
    if (px(high) - px(low) > 4) go({ from: toView(log, low), to: toView(log, high) });
    else if (drag.row) go({ request: keyOf(log, drag.row) });
    drag = null;
  });
  return plot;
}
