// The pages of `tune`.

// `trials` are {label, us}, in the order of the sweep, perhaps with `isBarred`.
function thresholdPlot(xTitle, yTitle, trials, barredBecause) {
  const points = trials.map((trial, x) => ({...trial, x, y: trial.us}));
  const allowed = points.filter(point => !point.isBarred),
        best = allowed.length > 0 && least(allowed, point => point.y);
  const spread = greatest(points, point => point.y).y / least(points, point => point.y).y;
  return plot(340, stepAxis(xTitle, trials.map(trial => trial.label)),
              timeAxis(yTitle, spread > 8 ? {base: 10} : {beginAtZero: spread > 1.5, grace: "8%"}), [
                line(yTitle.toLowerCase(), BLUE, points),
                dots(barredBecause, RED, points.filter(point => point.isBarred), {order: -1}),
                best && ring(`best: ${best.label}`, best),
              ]);
}

function layerTable(columns, results, best) {
  const parts = {compute_us: CAUSES.compute, exposed_comm_us: {label: "exposed communication", colour: RED}};
  const longest = Math.max(...results.map(result => result.layer_us));
  return table(
    [
      ...columns,
      {title: "Layer", unit: "us", value: result => result.layer_us, show: microseconds},
      {title: "p99 latency", unit: "us", value: result => result.p99_latency_us, show: microseconds},
      {
        title: "Where the time goes",
        unit: "us exposed",
        style: "wide",
        value: result => result.exposed_comm_us,
        show: (_, result) => partsBar(parts, result, microseconds, longest)
      },
    ],
    results, {isBest: result => result.setting_name === best.setting_name, key: Object.values(parts)});
}

function layerTuning({ok, best, back_ends: backEnds, curve, ladder, within_2_percent: near}, {max_latency_us: limit}) {
  const isBarred = result => result.p99_latency_us > limit;
  const gain = rung => ladder[0].layer_us / rung.layer_us;
  const free = Object.entries(near).filter(([, values]) => values.length > 0);
  return {
    answer: `${ok ? "The best setting is" : "No setting meets the latency limit. The closest is"} ${
      best.setting_name}: the layer takes ${microseconds(best.layer_us)}.`,
    figures: [
      [microseconds(best.layer_us), "the layer"],
      [percent(best.exposed_comm_us / best.layer_us), "exposed communication"],
      [microseconds(best.p99_latency_us), "p99 latency of a token"],
      ladder.length > 1 && [factor(gain(best)), "as fast as the naive setting"]
    ],
    sections: [
      curve.length > 1 &&
        section(
          "Time against threshold",
          "The aggregated back end sends what it has gathered once that reaches the threshold.",
          thresholdPlot("Threshold", "Layer time", curve.map(trial => ({
                                                               label: trial.value,
                                                               us: trial.layer_us,
                                                               isBarred: isBarred(trial),
                                                               note: `p99 latency ${microseconds(trial.p99_latency_us)}`
                                                             })),
                        "over the latency limit")),
      section("Each back end at its best", "",
              layerTable(
                [
                  {
                    title: "Setting",
                    value: result => result.setting_name + (isBarred(result) ? " (over the latency limit)" : "")
                  },
                ],
                backEnds, best)),
      ladder.length > 1 &&
        section("Each knob in turn", "From the naive setting, each row changes one more knob.",
                layerTable(
                  [
                    {title: "Knob", value: rung => rung.knob},
                    {title: "Value", value: rung => rung.value},
                    {title: "Gain so far", value: gain, show: factor},
                  ],
                  ladder, {})),
      free.length > 0 &&
        section("Within 2% of the best", "Changing that knob alone.",
                table(
                  [
                    {title: "Knob", value: ([knob]) => knob},
                    {title: "Values", style: "prose wide", value: ([, values]) => values.join(", ")},
                  ],
                  free)),
    ],
  };
}

function gradientTuning({summary, given_step_time_s: given, best, sweeps}, extras) {
  const label = value => value.replace(/(\d)([KMG]iB)/, "$1\u00a0$2");
  const trials = Object.entries(sweeps).flatMap(([key, values]) => values.map(trial => ({key, ...trial})));
  return {
    ...sentences(summary),
    figures: [
      [seconds(best.step_time_s), "a step, tuned"], [seconds(given), "as given"],
      [seconds(best.breakdown_s.dp), "exposed DP traffic"],
      [gibibytes(best.peak_memory_gib), best.fits ? "peak memory" : "peak memory, which does not fit"]
    ],
    sections: [
      sweeps.bucket_bytes?.length > 1 &&
        section(
          "Time against threshold", "Gradients are sent once a bucket of them is full.",
          thresholdPlot("Bucket", "Step time",
                        sweeps.bucket_bytes.map(
                          trial => ({label: label(trial.value), us: trial.step_time_s * 1e6, isBarred: !trial.fits})),
                        "does not fit")),
      trials.length > 0 &&
        section(
          "Every trial", "Each changes one key of the best. Late is the share of DP traffic that compute waits for.",
          table(
            [
              {title: "Key", value: trial => trial.key},
              {title: "Value", value: trial => trial.value},
              {title: "Step", unit: "s", value: trial => trial.step_time_s, show: seconds},
              {title: "Over the best", value: trial => trial.step_time_s / best.step_time_s - 1, show: signedPercent},
              {title: "Exposed DP", unit: "s", value: trial => trial.exposed_dp_s, show: seconds},
              {title: "Late", value: trial => trial.late_share, show: percent},
              {title: "Note", style: "bad", value: fitNote},
            ],
            trials)),
      stepSections(best, extras),
    ],
  };
}

function transferTuning({summary, best, given, trials}) {
  const way = trial => `${trial.path}, ${trial.engine}`;
  const chunk = size => (size > 0 ? bytes(size) : "whole");
  const own = trials.filter(trial => way(trial) === way(best));
  const chunks = distinct(own.map(trial => trial.chunk_bytes)).sort((a, b) => (a || Infinity) - (b || Infinity));
  const point = trial => ({x: chunks.indexOf(trial.chunk_bytes), y: trial.gb_s, note: microseconds(trial.time_us)});
  const bests =
    distinct(trials.map(way))
      .map(name =>
             (name === way(best) ? best : least(trials.filter(trial => way(trial) === name), trial => trial.time_us)));
  return {
    ...sentences(summary),
    figures:
      [[microseconds(best.time_us), "at best"], [rate(best.gb_s), "at best"], [rate(given.gb_s), "the plain copy"]],
    sections:
      [
        chunks.length > 1 &&
          section("Rate against chunk", `By ${best.path}, with the ${best.engine} engine.`,
                  plot(340, stepAxis("Chunk", chunks.map(chunk)), axis("Rate", rate),
                       [
                         ...distinct(own.map(trial => trial.streams))
                           .map((streams, index) => line(
                                  counted(streams, "stream"), colourAt(index),
                                  own.filter(trial => trial.streams === streams).map(point).sort((a, b) => a.x - b.x))),
                         ring(`best: ${chunk(best.chunk_bytes)}`, point(best)),
                       ])),
        section("Each path at its best", "",
                table(
                  [
                    {title: "Path", value: trial => trial.path},
                    {title: "Engine", value: trial => trial.engine},
                    {title: "Chunk", unit: "bytes", value: trial => trial.chunk_bytes, show: chunk},
                    {title: "Streams", value: trial => trial.streams},
                    {title: "Time", unit: "us", value: trial => trial.time_us, show: microseconds},
                    {title: "Rate", unit: "GB/s", value: trial => trial.gb_s, show: rate},
                    {
                      title: "",
                      style: "wide",
                      value: trial => trial.gb_s,
                      show: value => stack([{value, colour: BLUE}], greatest(bests, trial => trial.gb_s).gb_s)
                    },
                    {title: "Limit", value: trial => trial.limit},
                  ],
                  bests, {isBest: trial => trial === best})),
      ],
  };
}

function collectiveTuning({summary, points}) {
  const name = choice => `${choice.algorithm}, ${protocolName(choice)}, ${counted(choice.channels, "channel")}`;
  const sized = points.filter(point => point.bytes > 0), overruled = points.filter(point => point.overruled);
  const {answer, remarks} = sentences(summary);
  return {
    answer,
    remarks: [...remarks, overruled.length > 0 && "These gains are predicted, so confirm them with nccl-tests."],
    sections:
      [
        distinct(sized.map(point => point.bytes)).length > 1 &&
          section(
            "Gain against size", "NCCL's time over that of the best algorithm, protocol and number of channels.",
            plot(340, sizeAxis("Size"), axis("Gain", factor, {beginAtZero: false, min: 1}),
                 distinct(points.map(point => point.op))
                   .map((op, index) => line(op, colourAt(index),
                                            sized.filter(point => point.op === op)
                                              .map(point => ({x: point.bytes, y: point.gain, note: name(point.best)})),
                                            // Two operations often coincide.
                                            {pointRadius: 2.5 + 1.5 * index})))),
        overruled.length > 0 &&
          section("Where another choice is better", "",
                  table(
                    [
                      {title: "Operation", value: point => point.op},
                      {title: "Size", unit: "bytes", value: point => point.bytes, show: bytes},
                      {title: "NCCL picks", value: point => name(point.nccl)},
                      {title: "Its time", unit: "us", value: point => point.nccl.time_us, show: microseconds},
                      {title: "Better", value: point => name(point.best)},
                      {title: "Time", unit: "us", value: point => point.best.time_us, show: microseconds},
                      {title: "Gain", value: point => point.gain, show: factor},
                    ],
                    overruled)),
      ],
  };
}

pages.tune = (answer, extras) =>
  ({moe: layerTuning, gradients: gradientTuning, transfer: transferTuning, collective: collectiveTuning})[answer.what](
    answer, extras);
