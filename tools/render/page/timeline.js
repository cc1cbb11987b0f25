// A step against time, a row to a stage. Chart.js draws the axis, and the spans are too many to be its elements.

const PASS_COLOURS = {
  "forward": "#9fc3f5",
  "backward": "#2458b3",
  "input gradients": "#2458b3",
  "weight gradients": TEAL,
  "forward and backward": "#5b5fc0",
  "optimizer": "#2d3748",
  "compute": SLATE,
};

// A lane's spans come as [start, length, label, count of operations, time in use], in microseconds. A pass also has
// its micro-batches and its chunk.
function timelineSection({rows, labels, length_us: length}, job) {
  const passHeight = rows.length > 8 ? 16 : 26, laneHeight = rows.length > 8 ? 4 : 7, rowGap = rows.length > 8 ? 6 : 10;
  const lanes = [];
  let height = 0;
  for (const row of rows) {
    for (const {kind, spans} of row.lanes) {
      lanes.push({row, kind, spans, top: height, height: kind === "compute" ? passHeight : laneHeight});
      height += lanes.at(-1).height + 1;
    }
    height += rowGap;
  }
  const colourOf = (lane, label) =>
    (lane.kind === "compute" ? PASS_COLOURS[labels[label]] ?? PASS_COLOURS.compute : CAUSES[lane.kind].colour);
  const numbered = microBatches => microBatches.map(index => index + 1).join("/");
  const hasChunks = lanes.some(lane => lane.spans.some(span => span[6] > 0));
  let view = {min: 0, max: length};

  function drawLane(context, lane, area) {
    const top = area.top + lane.top, scale = area.width / (view.max - view.min);
    const isPass = lane.kind === "compute";
    for (const [start, duration, label, , inUse, microBatches, chunk] of lane.spans) {
      const left = Math.max(0, (start - view.min) * scale);
      const width = Math.min(area.width, (start + duration - view.min) * scale) - left;
      if (width <= 0) continue;
      context.fillStyle = colourOf(lane, label);
      const drawn = isPass && width > 3 ? width - 0.8 : Math.max(width, isPass ? 0 : 0.25);
      const waiting = isPass ? lane.height * (1 - inUse / duration) : 0;
      context.globalAlpha = 0.25;
      context.fillRect(area.left + left, top, drawn, waiting);
      context.globalAlpha = isPass ? (chunk % 2 === 1 ? 0.78 : 1) : Math.max(0.15, inUse / duration);
      context.fillRect(area.left + left, top + waiting, drawn, lane.height - waiting);
      const name = microBatches && numbered(microBatches);
      if (!name || width < 6.5 * name.length + 3) continue;
      Object.assign(
        context,
        {globalAlpha: 1, fillStyle: labels[label] === "forward" || inUse < 0.4 * duration ? "#1b2430" : "#fff"});
      context.fillText(name, area.left + left + width / 2,
                       top + (lane.height + Math.min(waiting, lane.height - 12)) / 2 + 1);
    }
    context.globalAlpha = 1;
  }

  function afterDraw({ctx: context, chartArea: area}) {
    context.save();
    Object.assign(context, {textBaseline: "middle", font: `11px ${Chart.defaults.font.family}`});
    for (const lane of lanes) {
      context.textAlign = "center";
      drawLane(context, lane, area);
      Object.assign(context, {textAlign: "right", fillStyle: Chart.defaults.color});
      if (lane.kind === "compute")
        context.fillText(lane.row.name, area.left - 8, area.top + lane.top + lane.height / 2, area.left - 8);
    }
    context.restore();
  }

  const tick = (us, _, ticks) => {
    const [size, unit] = view.max >= 1e6 ? [1e6, "s"] : view.max >= 1e3 ? [1e3, "ms"] : [1, "\u00b5s"];
    const step = ticks.length > 1 ? (ticks[1].value - ticks[0].value) / size : 1;
    return `${(us / size).toFixed(Math.max(0, Math.ceil(-Math.log10(step) - 1e-6)))} ${unit}`;
  };
  const box = chart(height + 32, "The step against time", {
    type: "scatter",
    options: {
      events: [],
      layout: {padding: {left: 62}},
      scales: {
        x: {
          ...view,
          ticks: {
            callback: tick,
            includeBounds: false,
            maxRotation: 0,
            maxTicksLimit: 10,
            autoSkipPadding: 24,
            align: "inner"
          }
        },
        y: {display: false},
      },
    },
    plugins: [{afterDraw}],
  });
  const canvas = box.firstChild;
  const timeAt = event => Chart.getChart(canvas).scales.x.getValueForPixel(event.offsetX);

  function show(min, wanted) {
    const width = Math.min(length, Math.max(wanted, length * 1e-6));
    const start = Math.min(length - width, Math.max(0, min));
    view = {min: start, max: start + width};
    Object.assign(Chart.getChart(canvas).options.scales.x, view);
    Chart.getChart(canvas).update();
  }
  const zoom = (by, at = (view.min + view.max) / 2) => show(at - (at - view.min) / by, (view.max - view.min) / by);

  const hint = "Drag to move. Double-click, pinch or Ctrl+scroll to zoom.";
  const pointed = html("div", {class: "pointed"}, hint);
  function describe(event) {
    const y = event.offsetY - Chart.getChart(canvas).chartArea.top, time = timeAt(event);
    const lane = lanes.find(each => y >= each.top && y <= each.top + each.height);
    const span = lane?.spans.find(([start, duration]) => time >= start && time <= start + duration);
    if (!span) return hint;
    const [start, duration, label, count, inUse, microBatches, chunk] = span;
    const which = microBatches ? ` of micro-batch ${numbered(microBatches)}${hasChunks ? `, chunk ${chunk}` : ""}` : "";
    const use = lane.kind === "compute" ? "; kernels run" : count > 1 && `; ${counted(count, "operation")} run`;
    return `${lane.row.name} (rank ${lane.row.rank}), ${labels[label]}${which}: ${microseconds(duration)} from ` +
      microseconds(start) + (use ? `${use} for ${percent(inUse / duration)} of it` : "");
  }

  let held = null;
  filled(canvas, {
    onpointerdown: event => {
      held = timeAt(event);
      canvas.setPointerCapture(event.pointerId);
    },
    onlostpointercapture: () => (held = null),
    onpointermove: event => {
      if (held !== null) show(view.min + held - timeAt(event), view.max - view.min);
      pointed.textContent = describe(event);
    },
    ondblclick: event => zoom(3, timeAt(event)),
    onwheel: event => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(-Math.max(-50, Math.min(50, event.deltaY)) / 100), timeAt(event));
    },
  },
         []);

  const passes = distinct(lanes.filter(lane => lane.kind === "compute")
                            .flatMap(lane => distinct(lane.spans.map(
                                       span => (labels[span[2]] in PASS_COLOURS ? labels[span[2]] : "compute")))));
  const key = [
    ...passes.map(
      pass => ({label: pass === "compute" && passes.length > 1 ? "other compute" : pass, colour: PASS_COLOURS[pass]})),
    ...distinct(lanes.map(lane => lane.kind)).filter(kind => kind !== "compute").map(kind => CAUSES[kind]),
  ];
  const filling = job ? "Passes are numbered by micro-batch and filled" : "It is filled";
  return section(job && rows.length > 1 ? "The pipeline" : "The step in time",
                 `Each row is one GPU. ${filling} as far as kernels run; beneath is all its traffic.` +
                   (hasChunks ? " Odd chunks are paler." : "") +
                   (job?.schedule === "dualpipe" ? " The other half of the pipeline mirrors this one." : ""),
                 html("div", {class: "controls"}, legend(key), button("Zoom in", () => zoom(2)),
                      button("Zoom out", () => zoom(0.5)), button("Whole step", () => show(0, length))),
                 html("div", {class: "timeline"}, box), pointed);
}
