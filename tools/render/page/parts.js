// What every page is made of. Strings reach the document only as text nodes and attribute values, never as markup.
"use strict";

const BLUE = "#3b74d1", ORANGE = "#e8833a", GREEN = "#2f9e6e", RED = "#d1495b", PURPLE = "#8e62c9", TEAL = "#2ba8b8",
      YELLOW = "#e3b52f", BROWN = "#9c7157", GREY = "#c3cad4", SLATE = "#66748a", PALE_BLUE = "#8fb3ea";
const PALETTE = [BLUE, ORANGE, GREEN, PURPLE, RED, TEAL, YELLOW, BROWN, SLATE];
const colourAt = index => PALETTE[index % PALETTE.length];

const report = JSON.parse(document.getElementById("report").textContent);
// The paragraphs of what the command printed.
const printed = document.getElementById("printed").textContent.split("\n\n");

// The page of each command: (answer, extras) => {answer, remarks, figures, sections}.
const pages = {};

// The first sentence of a command's summary is the answer.
function sentences(summary) {
  const [answer, ...rest] = summary.split(/(?<=\.) (?=[A-Z])/);
  return {answer, remarks: [rest.join(" ")]};
}

// Numbers, written as the terminal writes them.

function scaled(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step && unit + 1 < units.length; ++unit) value /= step;
  const size = Math.abs(value);
  return `${value.toFixed(size >= 100 || Number.isInteger(value) ? 0 : size >= 10 ? 1 : 2)}\u00a0${units[unit]}`;
}
const microseconds = us => scaled(us, 1000, ["\u00b5s", "ms", "s"]);
const seconds = s => microseconds(s * 1e6);
const bytes = count => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
// For the ticks of a linear axis, which may be close.
const exactMicroseconds = us => (us >= 1e6 ? `${+ (us / 1e6).toPrecision(5)}\u00a0s` :
                                   us >= 1e3 ? `${+ (us / 1e3).toPrecision(5)}\u00a0ms` :
                                               `${+ us.toPrecision(5)}\u00a0\u00b5s`);
const rate = gbPerSecond => scaled(gbPerSecond, 1000, ["GB/s", "TB/s"]);
const fixed = decimals => value => value.toFixed(decimals);
const percent = share => `${(100 * share).toFixed(1)}%`;
const signedPercent = share => (share >= 0 ? "+" : "") + percent(share);
const factor = ratio => `${ratio.toFixed(2)}\u00d7`;
const grouped = count => Math.round(count).toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const listed = (items, type = "conjunction") => new Intl.ListFormat("en-GB", {type}).format(items);

const total = values => values.reduce((sum, value) => sum + value, 0);
const least = (items, key) => items.reduce((best, item) => (key(item) < key(best) ? item : best));
const greatest = (items, key) => least(items, item => -key(item));
const distinct = values => [...new Set(values)];

// Elements. A child that is false, null or undefined is left out.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on"))
      node.addEventListener(name.slice(2), value);
    else if (value)
      node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const section = (title, caption, ...children) =>
  html("section", {}, html("h2", {}, title), html("p", {class: "caption"}, caption), children);
const pair = (...sections) => html("div", {class: "pair"}, sections);
const button = (label, onclick) => html("button", {onclick}, label);
const legend = entries =>
  html("div", {class: "legend"},
       entries.map(({label, colour}) => html("span", {}, html("i", {style: `background: ${colour}`}), label)));

// `parts` have a value, a colour and a title. The bar is as much of its cell as their sum is of `longest`.
function stack(parts, longest) {
  const sum = total(parts.map(part => part.value));
  return html("div", {class: "stack", style: `width: ${100 * sum / longest}%`},
              parts.map(({value, colour, title}) =>
                          html("span", {title, style: `width: ${100 * value / sum}%; background: ${colour}`})));
}

// `parts` give a label and a colour to some of the keys of `values`.
const partsBar = (parts, values, show, longest) =>
  stack(Object.entries(parts)
          .filter(([key]) => values[key] > 0)
          .map(([key, {label, colour}]) => ({colour, value: values[key], title: `${label}: ${show(values[key])}`})),
        longest);

// Tables. A column has a `title`, the `value` of a row, by which it sorts and which CSV gets in `unit`s, and
// perhaps how to `show` that value. One that `isCsvOnly` is not on the page.

// A spreadsheet would run a cell that begins like a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^\s*[=+\-@]/.test(value) ? "'" + value : value).replaceAll('"', '""')}"`;
}

function saveCsv(shown, rows) {
  const columns = shown.filter(column => column.title);
  const lines = [
    columns.map(({title, unit}) => (unit ? `${title} (${unit})` : title)),
    ...rows.map(row => columns.map(column => column.value(row)))
  ];
  const text = "\ufeff" + lines.map(line => line.map(csvCell).join(",") + "\r\n").join("");
  html("a", {download: "hopcast.csv", href: URL.createObjectURL(new Blob([text], {type: "text/csv"}))}).click();
}

function table(givenColumns, givenRows, {isBest = () => false, key = []} = {}) {
  const rows = [...givenRows];
  const saved = givenColumns.filter(column => column && rows.some(row => column.value(row) != null));
  const columns = saved.filter(column => !column.isCsvOnly);
  const styles =
    columns.map(column => column.style ?? (rows.some(row => typeof column.value(row) === "number") && "number"));
  const body = html("tbody");
  const fill = () => body.replaceChildren(...rows.map(
    row => html("tr", {class: isBest(row) && "best"},
                columns.map(({value, show = same => same}, index) =>
                              html("td", {class: styles[index]}, value(row) != null && show(value(row), row))))));
  const headers =
    columns.map(({title, value}, index) =>
                  html("th", {class: styles[index]},
                       title && button(title, () => {
                         const sign = headers[index].ariaSort === "ascending" ? -1 : 1;
                         for (const header of headers) header.removeAttribute("aria-sort");
                         headers[index].ariaSort = sign > 0 ? "ascending" : "descending";
                         const of = row => value(row) ?? -Infinity;
                         rows.sort((a, b) => sign *
                                     (typeof of(a) === "string" ? of(a).localeCompare(of(b), "en", {numeric: true}) :
                                                                  of(a) - of(b) || 0));
                         fill();
                       })));
  fill();
  return [
    html("div", {class: "scroll"}, html("table", {}, html("thead", {}, html("tr", {}, headers)), body)),
    key.length > 0 && legend(key), html("button", {class: "csv", onclick: () => saveCsv(saved, rows)}, "CSV")
  ];
}

// Charts, by Chart.js.

Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.color = "#5c6878";
Chart.defaults.borderColor = "#edf0f4";
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Object.assign(Chart.defaults.plugins.legend, {position: "bottom", align: "start"});
Object.assign(Chart.defaults.plugins.legend.labels,
              {usePointStyle: true, boxWidth: 7, boxHeight: 7, padding: 14, filter: item => item.text});

// A canvas does not follow the paper's width by itself.
for (const event of ["beforeprint", "afterprint"])
  addEventListener(event, () => Object.values(Chart.instances).forEach(each => each.resize()));

function chart(height, description, config) {
  const canvas = html("canvas", {role: "img", "aria-label": description});
  // Chart.js sizes a canvas by its parent, which is in the document once the page has been built.
  queueMicrotask(() => new Chart(canvas, config));
  return html("div", {class: "chart", style: `height: ${height}px`}, canvas);
}

// With `base`, it is logarithmic, and has its ticks at the powers of that.
function axis(title, show, {base, ...rest} = {}) {
  const common = {
    title: {display: Boolean(title), text: title},
    ticks: {callback: show, maxRotation: 0, autoSkipPadding: 16},
    show
  };
  if (!base) return {...common, type: "linear", beginAtZero: true, ...rest};
  const afterBuildTicks = scale => {
    const [low, high] = [scale.min, scale.max].map(end => Math.log(end) / Math.log(base));
    const steps = base === 10 && high - low < 3 ? [1, 2, 5] : [1];
    const stride = base === 2 && high - low > 14 ? 5 : Math.ceil((high - low) / 10) || 1;
    const values = [];
    for (let power = Math.floor(low / stride) * stride; power <= high + 1; power += stride)
      values.push(...steps.map(step => step * base ** power));
    const within = values.filter(value => value >= scale.min && value <= scale.max);
    scale.ticks = (within.length > 1 ? within : [scale.min, scale.max]).map(value => ({value}));
  };
  return {...common, type: "logarithmic", bounds: "data", afterBuildTicks, ...rest};
}

const sizeAxis = title => axis(title, bytes, {base: 2});
const timeAxis = (title, more) => axis(title, exactMicroseconds, more);

// A point's x is its place among the labels.
function stepAxis(title, labels) {
  const steps = axis(title, index => labels[index], {min: 0, max: labels.length - 1});
  return {...steps, ticks: {...steps.ticks, stepSize: 1}};
}

// A stacked bar for each of `names`. A part has a label, a colour and a value for each.
function bars(description, names, x, show, parts, plugins = []) {
  return chart(90 + Math.min(800, names.length * (names.length > 8 ? 20 : 32)), description, {
    type: "bar",
    data: {
      labels: names,
      datasets: parts.map(({label, colour, values}) => ({label, backgroundColor: colour, data: values}))
    },
    options: {
      indexAxis: "y",
      scales: {x: {...x, stacked: true}, y: {stacked: true, grid: {display: false}}},
      plugins:
        {tooltip: {mode: "index", axis: "y", callbacks: {label: item => `${item.dataset.label}: ${show(item.raw)}`}}},
    },
    plugins,
  });
}

const line = (label, colour, data, more = {}) => ({
  label,
  data,
  showLine: true,
  borderColor: colour,
  backgroundColor: colour,
  borderWidth: 2,
  pointRadius: 2.5,
  ...more
});
const dots = (label, colour, data, more = {}) => line(label, colour, data, {showLine: false, pointRadius: 4, ...more});
const guide = (label, colour, data) =>
  line(label, colour, data, {pointRadius: 0, pointStyle: "line", borderWidth: 1.5, borderDash: [5, 4], order: 9});
const ring = (label, point) =>
  dots(label, GREEN, [point],
       {pointRadius: 9, pointHoverRadius: 9, borderWidth: 2.5, backgroundColor: "#2f9e6e33", order: -1});

// A point is {x, y}, perhaps with a `note` for its tooltip.
function plot(height, x, y, datasets) {
  const label = ({raw, dataset}) => [dataset.label, x.show(raw.x), y.show(raw.y), raw.note].filter(Boolean).join(", ");
  return chart(height, `${y.title.text} against ${x.title.text}`, {
    type: "scatter",
    data: {datasets: datasets.filter(dataset => dataset && dataset.data.length > 0).map(each => ({clip: 12, ...each}))},
    options: {
      scales: {x, y},
      layout: {padding: {top: 10, right: 10}},
      interaction: {mode: "nearest", intersect: false},
      plugins: {tooltip: {callbacks: {label}}},
    },
  });
}
