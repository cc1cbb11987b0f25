// A node drawn as its PCIe trees, with NVLink and the network beneath the GPUs.

const LOAD_RAMP = ["#c6dbef", "#6f9fd8", "#7a55b5", "#b02a6b"];
const DEVICE_FILLS = {
  gpu: "#dff2e7",
  nic: "#fdf0dc",
  nvswitch: "#dff2e7",
  network: "#fdf0dc"
};

function loadColour(share) {
  const place = Math.min(0.999, share) * (LOAD_RAMP.length - 1);
  const [from, to] =
    LOAD_RAMP.slice(Math.floor(place)).map(hex => [1, 3, 5].map(at => parseInt(hex.substr(at, 2), 16)));
  return `rgb(${from.map((channel, index) => Math.round(channel + (to[index] - channel) * (place % 1)))})`;
}

// Gives each device a column and a row. Leaves take a column each, and a parent stands over its children.
function placeDevices(devices, links) {
  const places = devices.map(() => null);
  const isBranch = link => !["NVLink", "NIC", "socket link", "host memory"].includes(link.kind);
  const neighbours = (id, test) =>
    links.filter(link => test(link) && (link.a === id || link.b === id)).map(link => link.a + link.b - id);
  let columns = 0;
  function descend(id, row) {
    places[id] = {row, isLeaf: ["gpu", "nic"].includes(devices[id].kind)};
    const below = neighbours(id, isBranch).flatMap(next => (places[next] ? [] : [descend(next, row + 1)]));
    return (places[id].column = below.length > 0 ? (below[0] + below.at(-1)) / 2 : columns++);
  }
  for (const kinds of [["socket"], ["host-bridge", "pcie-switch", "gpu", "nic"]])
    devices.forEach(({kind}, id) => kinds.includes(kind) && !places[id] && descend(id, 1));

  let rows = Math.max(...places.map(place => place?.row ?? 0));
  for (const place of places.filter(each => each?.isLeaf)) place.row = rows;
  devices.forEach(({kind}, id) => {
    if (kind !== "memory") return;
    const host = places[neighbours(id, () => true)[0]];
    places[id] = {
      row: 0,
      column: places.some(other => other?.row === 0 && other.column === host.column) ? columns++ : host.column
    };
  });
  if (links.some(link => link.kind === "NVLink" && places[link.a] && places[link.b])) rows += 1.6;
  devices.forEach((_, id) => (places[id] ??= {row: ++rows, isBus: true}));
  return {places, columns, rows};
}

function drawNode({devices, links}, busiest) {
  const {places, columns, rows} = placeDevices(devices, links);
  const pitch = Math.max(62, Math.min(130, 1040 / columns)), rowHeight = 62, boxHeight = 24;
  const width = columns * pitch, height = rows * rowHeight + boxHeight + 4;
  const xOf = id => (places[id].column + 0.5) * pitch, yOf = id => places[id].row * rowHeight + boxHeight / 2 + 2;

  const wires = [], ports = [], labels = [];
  for (const link of [...links].sort((a, b) => a.utilisation - b.utilisation)) {
    const [upper, lower] = [link.a, link.b].sort((a, b) => places[a].row - places[b].row);
    const [x1, y1, x2, y2] = [xOf(upper), yOf(upper), xOf(places[lower].isBus ? upper : lower), yOf(lower)];
    // Links within a row bow downwards, the farther the deeper.
    const sag = y1 !== y2             ? 0 :
      link.kind === "NVLink"          ? 50 + 280 * Math.abs(x2 - x1) / width :
      Math.abs(x2 - x1) > width / 1.9 ? -60 :
                                        0;
    const middle = [(x1 + x2) / 2, (y1 + y2) / 2 + sag / 2];
    const isUsed = link.utilisation > 0;
    // A port's wire passes in front of the NVSwitch, which it does not join.
    (link.kind === "NIC" ? ports : wires)
      .push(svg("path", {
        d: `M${x1} ${y1}Q${middle[0]} ${middle[1] + sag / 2} ${x2} ${y2}`,
        fill: "none",
        stroke: isUsed ? loadColour(link.utilisation / busiest) : GREY,
        "stroke-width": isUsed ? 2.5 + 3 * link.utilisation / busiest : 1,
      },
                svg("title", {},
                    `${link.kind}, ${devices[link.a].name} to ${devices[link.b].name}: ${
                      percent(link.utilisation)} of ${rate(link.gb_s)}`)));
    const text = link.utilisation < 0.001 ? "<0.1%" :
      link.utilisation < 0.1              ? percent(link.utilisation) :
                                            `${Math.round(100 * link.utilisation)}%`;
    if (isUsed) labels.unshift({text, x: middle[0], y: places[lower].isBus && !sag ? y2 - rowHeight / 2 : middle[1]});
  }
  // Where two would collide, the busier link keeps its label.
  const loads = labels
                  .filter(({x, y}, index) => !labels.slice(0, index).some(other => Math.abs(other.x - x) < 28 &&
                                                                            Math.abs(other.y - y) < 13))
                  .map(({text, x, y}) => svg("text", {class: "load", x, y}, text));
  const boxes = devices.map(({name, kind}, id) => {
    const boxWidth = places[id].isBus ? width - 8 : Math.min(pitch - 6, 72), x = places[id].isBus ? width / 2 : xOf(id);
    const room = Math.floor(boxWidth / 6.5);
    return svg("g", {}, svg("title", {}, `${name} (${kind})`), svg("rect", {
                 x: x - boxWidth / 2,
                 y: yOf(id) - boxHeight / 2,
                 width: boxWidth,
                 height: boxHeight,
                 rx: 5,
                 fill: DEVICE_FILLS[kind] ?? "#f1f3f6",
                 stroke: "#aab3c0"
               }),
               svg("text", {x, y: yOf(id)}, name.length > room ? "\u2026" + name.slice(1 - room) : name));
  });
  return svg("svg", {class: "machine", width, height, viewBox: `0 0 ${width} ${height}`, role: "img"}, wires,
             boxes.filter((_, id) => devices[id].kind === "nvswitch"), ports,
             boxes.filter((_, id) => devices[id].kind !== "nvswitch"), loads);
}

function machineSection(nodes, kinds) {
  const peak = node => Math.max(0, ...node.links.map(link => link.utilisation));
  const first = greatest(nodes, peak), busiest = peak(first);
  const picture = html("div", {class: "scroll"}, drawNode(first, busiest));
  const choice = html("select", {
    "aria-label": "Node",
    onchange: () => picture.replaceChildren(drawNode(nodes[choice.selectedIndex], busiest)),
  },
                      nodes.map(node => html("option", {selected: node === first}, `node ${node.node}`)));
  return section(
    "The machine", "A link's load is the share of its rate that its busier direction uses, averaged over the step.",
    html("div", {class: "controls"},
         html("div", {class: "legend"},
              busiest > 0 &&
                [
                  "0%", html("span", {class: "ramp", style: `background: linear-gradient(to right, ${LOAD_RAMP})`}),
                  percent(busiest)
                ]),
         nodes.length > 1 && choice),
    picture,
    kinds.length > 0 &&
      html("p", {class: "pointed"},
           "The busiest of each kind in the whole cluster: " +
             listed(kinds.map(({kind, utilisation}) => `${kind} ${percent(utilisation)}`)) + "."));
}
