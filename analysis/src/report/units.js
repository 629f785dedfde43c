// Elements and units. Text reaches the page only as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);

function table(head, rows, kind = "") {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("div", { class: `scroll ${kind}` }, html("table", {}, row("th", head), ...rows.map((cells) => row("td", cells))));
}

function scaled(step, units) {
  return (value, digits = 3) => {
    if (value == null) return "unknown";
    let power = 0;
    for (; value >= step && power < units.length - 1; power++) value /= step;
    return `${value >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits))}${units[power]}`;
  };
}
const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
const time = scaled(1000, [" ns", " µs", " ms", " s"]);
const amount = scaled(1000, ["", "k", "M", "G", "T"]);
const whole = (value) => (value == null ? "unknown" : Math.round(value).toLocaleString("en"));
const perSecond = (unit) => (value) => (value == null ? "unknown" : `${unit(value)}/s`);
const byteRate = perSecond(bytes);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
