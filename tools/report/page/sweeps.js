// The pages about one thing over a range of sizes or thresholds.

const sizeAxis = title => axis(title, bytes, {base: 2});
const timeAxis = (title, more) => axis(title, exactMicroseconds, more);

pages.collective = ({op, gpus, points}) => {
  const bySize = [...points].sort((a, b) => a.bytes - b.bytes), sized = bySize.filter(point => point.bytes > 0);
  const [smallest, largest] = [bySize[0], bySize.at(-1)];
  const peak = greatest(bySize, point => point.busbw_gb_s);
  const protocol = point => point.protocol.replace("ll", "LL");
  const way = point => `${point.algorithm} (${protocol(point)})`;
  const limit = point => point.limiting_link || point.limit;
  const others = distinct(points.flatMap(point => (point.alternatives ?? []).map(other => other.algorithm)));
  const other = (point, algorithm) => point.alternatives.find(each => each.algorithm === algorithm);

  function curves(value) {
    const at = point => ({x: point.bytes, y: point[value]});
    if (others.length > 0) {
      return [...others.map((name, index) => line(name, colourAt(index), sized.flatMap(point => other(point, name) ?? []).map(at))),
              dots("NCCL's choice", "#1b2430", sized.map(at), {backgroundColor: "transparent", pointRadius: 5, borderWidth: 1.5, order: -1})];
    }
    return [line("", GREY, sized.map(at), {pointRadius: 0, pointHoverRadius: 0, order: 1}),
            ...distinct(sized.map(way)).map((name, index) => dots(name, colourAt(index), sized.filter(point => way(point) === name).map(at), {pointRadius: 3}))];
  }
  const half = sized.find(point => point.busbw_gb_s >= peak.busbw_gb_s / 2);
  return {
    answer: `On ${counted(gpus, "GPU")}, ${op} of ${bytes(largest.bytes)} takes ${microseconds(largest.time_us)}, at a bus bandwidth of ${rate(largest.busbw_gb_s)}.`,
    remarks: [`At that size it runs as ${way(largest)}, limited by ${limit(largest) === "channels" ? "NCCL's channels" : limit(largest)}.`],
    figures: [[microseconds(smallest.time_us), `for ${bytes(smallest.bytes)}`], [rate(peak.busbw_gb_s), "peak bus bandwidth"],
              half && half !== sized[0] && [bytes(half.bytes), "first reaches half of that"]],
    sections: [
      sized.length > 1 && pair(
        section("Bandwidth against size", "As nccl-tests counts both.", plot(360, sizeAxis("Size"), axis("Bus bandwidth", rate), curves("busbw_gb_s"))),
        section("Time against size", "Where it is flat, latency is all that counts.", plot(360, sizeAxis("Size"), timeAxis("Time", {base: 10}), curves("time_us")))),
      section("Every size", others.length > 0 ? "NCCL's choice, and then each algorithm with its best protocol. The fastest is green." : "", table([
        {title: "Size", unit: "bytes", value: point => point.bytes, show: bytes},
        {title: "Time", unit: "us", value: point => point.time_us, show: microseconds},
        {title: "algbw", unit: "GB/s", value: point => point.algbw_gb_s, show: rate},
        {title: "busbw", unit: "GB/s", value: point => point.busbw_gb_s, show: rate},
        {title: "Algorithm", value: point => point.algorithm},
        {title: "Protocol", value: protocol},
        {title: "Channels", value: point => point.channels},
        others.length === 0 && {title: "Limit", value: limit},
        ...others.map(name => ({
          title: name, unit: "us", value: point => other(point, name)?.time_us,
          show: (time, point) => html("span", {class: point.alternatives.every(each => each.time_us >= time) && "good"}, microseconds(time)),
        })),
      ], points)),
    ],
  };
};

// `trials` are {label, us}, in the order of the sweep, perhaps with `isBarred`.
function thresholdPlot(xTitle, yTitle, trials, more = () => []) {
  const points = trials.map((trial, x) => ({...trial, x, y: trial.us}));
  const allowed = points.filter(point => !point.isBarred), best = allowed.length > 0 && least(allowed, point => point.y);
  const spread = greatest(points, point => point.y).y / least(points, point => point.y).y;
  const x = axis(xTitle, index => trials[index]?.label, {min: 0, max: trials.length - 1});
  x.ticks.stepSize = 1;
  return plot(340, x, timeAxis(yTitle, spread > 8 ? {base: 10} : {beginAtZero: spread > 1.5, grace: "8%"}), [
    line(yTitle.toLowerCase(), BLUE, points), ...more(points),
    dots("over the latency limit", RED, points.filter(point => point.isBarred), {order: -1}),
    best && ring(`best: ${best.label}`, best),
  ]);
}

function layerTable(columns, results, best) {
  const parts = {compute_us: CAUSES.compute, exposed_comm_us: {label: "exposed communication", colour: RED}};
  const longest = Math.max(...results.map(result => result.layer_us));
  return table([
    ...columns,
    {title: "Layer", unit: "us", value: result => result.layer_us, show: microseconds},
    {title: "p99 latency", unit: "us", value: result => result.p99_latency_us, show: microseconds},
    {title: "Where the time goes", unit: "us exposed", style: "wide", value: result => result.exposed_comm_us,
     show: (_, result) => partsBar(parts, result, microseconds, longest)},
  ], results, {isBest: result => result.setting_name === best.setting_name, key: Object.values(parts)});
}

function layerTuning({ok, best, back_ends: backEnds, curve, ladder, within_2_percent: near}, {max_latency_us: limit}) {
  const isBarred = result => result.p99_latency_us > limit;
  const gain = rung => ladder[0].layer_us / rung.layer_us;
  const free = Object.entries(near).filter(([, values]) => values.length > 0);
  return {
    answer: `${ok ? "The best setting is" : "No setting meets the latency limit. The closest is"} ${best.setting_name}: the layer takes ${microseconds(best.layer_us)}.`,
    figures: [[microseconds(best.layer_us), "the layer"], [percent(best.exposed_comm_us / best.layer_us), "exposed communication"],
              [microseconds(best.p99_latency_us), "p99 latency of a token"], ladder.length > 1 && [factor(gain(best)), "as fast as the naive setting"]],
    sections: [
      curve.length > 1 && section(
        "Time against threshold", "The aggregated back end sends what it has gathered once that reaches the threshold.",
        thresholdPlot("Threshold", "Layer time", curve.map(trial => ({label: trial.value, us: trial.layer_us, isBarred: isBarred(trial), note: `p99 latency ${microseconds(trial.p99_latency_us)}`})))),
      section("Each back end at its best", "", layerTable([
        {title: "Setting", value: result => result.setting_name + (isBarred(result) ? " (over the latency limit)" : "")},
      ], backEnds, best)),
      ladder.length > 1 && section("Each knob in turn", "From the naive setting, each row changes one more knob.", layerTable([
        {title: "Knob", value: rung => rung.knob}, {title: "Value", value: rung => rung.value},
        {title: "Gain so far", value: gain, show: factor},
      ], ladder, {})),
      free.length > 0 && section("Within 2% of the best", "Changing that knob alone.", table([
        {title: "Knob", value: ([knob]) => knob}, {title: "Values", style: "prose wide", value: ([, values]) => values.join(", ")},
      ], free)),
    ],
  };
}

pages.tune = layerTuning;
