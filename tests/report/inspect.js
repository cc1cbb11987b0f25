// Is added to a page under test. It uses the page as a reader would, and leaves what it saw as the body's only text.
addEventListener("load", () => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const texts = (selector, root) => all(selector, root).map(node => node.textContent.replaceAll("\u00a0", " "));
  const press = (label, root) => all("button", root).find(button => button.textContent === label).click();
  const rowsOf = section => all("tbody tr", section).map(row => texts("td", row));

  // A real Blob gives its text only later, and the browser may have printed the page by then.
  let saved;
  window.Blob = function([text]) { saved = text.replace(/^\ufeff/, ""); };
  URL.createObjectURL = () => "#";
  HTMLAnchorElement.prototype.click = () => {};

  const sections = {};
  for (const section of all("section")) {
    const seen = (sections[texts("h2", section)[0]] = {columns: texts("th", section), rows: rowsOf(section)});
    if (seen.columns.length > 0) {
      press("CSV", section);
      seen.csv = saved;
      seen.ascending = Object.fromEntries(
        seen.columns.filter(Boolean).map(column => (press(column, section), [column, rowsOf(section)])));
    }
    const canvas = section.querySelector("canvas"), chart = canvas && Chart.getChart(canvas);
    if (chart) seen.series = Object.fromEntries(chart.data.datasets.map(({label, data}) => [label, data]));
    if (canvas) {
      const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      seen.colours = new Set(new Uint32Array(pixels.data.buffer)).size;
    }
    if (section.querySelector(".timeline")) {
      seen.views = ["Whole step", "Zoom in", "Zoom out"].map(
        label => (press(label, section), [chart.scales.x.min, chart.scales.x.max]));
    }
    seen.bars = all(".track i", section).map(bar => bar.getBoundingClientRect().width);
    seen.tips = texts("svg title", section);
  }
  document.body.textContent = JSON.stringify({
    sections,
    answer: texts("h1")[0],
    text: texts("main")[0],
    printed: document.getElementById("printed").textContent,
    tags: [...new Set(all("body *").map(node => node.localName))],
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
});
