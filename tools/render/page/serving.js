// The pages of `serving`, and of `plan`, `capacity` and `compare` with a load.

const servingPages = {};

const milliseconds = ms => microseconds(ms * 1e3);
const latencyAxis = (title, more) => axis(title, ms => exactMicroseconds(ms * 1e3), more);
const tokensAxis = () => axis("Output tokens/s a GPU", grouped);
const servingLegend = () => [report.extras.layout_legend, " p90, p99: what 90 or 99 requests in 100 are within."];

const latencyColumns = ending => ["ttft", "tpot"].map(name => ({
                                                        title: name.toUpperCase() + ending.replace("_", " "),
                                                        unit: "ms",
                                                        value: run => run[`${name}${ending}_ms`],
                                                        show: milliseconds
                                                      }));
const RUN_COLUMNS = {
  layout: {title: "Layout", value: run => run.layout},
  gpus: {title: "GPUs", value: run => run.gpus, show: grouped},
  tokens: {title: "Output tokens/s a GPU", value: run => run.output_tokens_per_s_per_gpu, show: grouped},
  within: {title: "Within the limits", value: run => run.within_limits, show: percent},
  cost: {title: "A million tokens", value: run => run.cost_per_million_tokens, show: threeFigures},
  note: {title: "Note",
         style: "bad",
         value: run => (run.error        ? "cannot run" :
                          run.overloaded ? "overloaded" :
                                           null)},
};

const assumedSection = ({assumptions}) => assumptions && section("Assumed", assumptions.join(" "));

function latencyPlot(answer, name, scale) {
  const pointOf = key => run => ({
    x: run.output_tokens_per_s,
    y: run[key],
    note: (run.concurrency ? counted(run.concurrency, "client") :
                             `${threeFigures(run.offered_requests_per_s ?? run.requests_per_s)} requests/s`) +
      (run.overloaded ? ", overloaded" : "")
  });
  return plot(320, axis("Output tokens/s", grouped), latencyAxis(name.toUpperCase(), scale), [
    line("mean", BLUE, answer.curve.map(pointOf(`${name}_ms`))),
    line("p99", ORANGE, answer.curve.map(pointOf(`${name}_p99_ms`))),
    ring("this load", pointOf(`${name}_ms`)(answer)),
  ]);
}

servingPages.serving = answer => {
  const {curve, queue, pools} = answer;
  const overTime = (label, colour, key) =>
    line(label, colour, queue.map(sample => ({x: sample.time_s, y: sample[key]})), {pointRadius: 0});
  const parts = Object.keys(pools[0].step_shares);
  return {
    ...sentences(answer.summary),
    isNo: !answer.meets_limits,
    figures: [
      [grouped(answer.output_tokens_per_s), "output tokens/s"],
      [milliseconds(answer.ttft_ms), "mean TTFT"],
      answer.tpot_ms && [milliseconds(answer.tpot_ms), "mean TPOT"],
      answer.within_limits !== null && [percent(answer.within_limits), "within the limits"],
      [percent(answer.kv_peak_use), "of the KV cache, at most"],
      [grouped(answer.preemptions), "preemptions"],
    ],
    sections:
      [
        curve.length > 1 &&
          pair(section("TTFT against throughput", "The time to the first token, under lighter and heavier loads.",
                       latencyPlot(answer, "ttft", {base: 10})),
               answer.tpot_ms &&
                 section("TPOT against throughput", "The time of each later token.", latencyPlot(answer, "tpot"))),
        section("The queue over time", "Requests in the whole deployment.",
                plot(300, axis("Time", seconds), axis("Requests", threeFigures),
                     [overTime("awaiting the first token", RED, "waiting"), overTime("decoding", BLUE, "decoding")])),
        section("Where a step's time goes", "The host's part is that for which the GPUs wait for it.",
                bars("Shares of a step", pools.map(pool => pool.role), axis("", percent, {max: 1}), percent,
                     parts.map(
                       (part, index) =>
                         ({label: part, colour: colourAt(index), values: pools.map(pool => pool.step_shares[part])})))),
        curve.length > 1 &&
          section(
            "Every load", servingLegend(),
            table(
              [
                {title: "Clients", value: run => run.concurrency, show: grouped},
                {title: "Requests/s", value: run => run.offered_requests_per_s, show: threeFigures}, RUN_COLUMNS.tokens,
                ...latencyColumns(""), ...latencyColumns("_p99"), RUN_COLUMNS.within, RUN_COLUMNS.note
              ],
              curve)),
        assumedSection(answer),
      ],
  };
};

function deploymentsPage(answer, best) {
  const {plans, frontier} = answer;
  const offers = distinct(plans.map(plan => plan.offer));
  const pointOf = run => ({x: run.tpot_ms ?? run.ttft_ms, y: run.output_tokens_per_s_per_gpu, note: run.layout});
  return {
    ...sentences(answer.summary),
    figures: best && [
      [grouped(best.gpus), "GPUs"], [threeFigures(best.most_requests_per_s), "requests/s at most"], [grouped(best.output_tokens_per_s_per_gpu), "output tokens/s a GPU"],
      best.cost_per_million_tokens && [threeFigures(best.cost_per_million_tokens), "for a million tokens"],
    ],
    sections: best && [
      section("The deployments", servingLegend(), table([
        offers.length > 1 && {title: "Offer", value: plan => plan.offer}, RUN_COLUMNS.layout, RUN_COLUMNS.gpus,
        {title: "Most requests/s", value: plan => plan.most_requests_per_s, show: threeFigures},
        RUN_COLUMNS.tokens, ...latencyColumns("_p90"), RUN_COLUMNS.cost], plans, {isBest: plan => plan === best})),
      frontier.length > 1 && section("The frontier", "The deployments that were simulated, under lighter loads too.", plot(360, latencyAxis("Mean TPOT"), tokensAxis(), [
        ...offers.map((offer, index) => line(offers.length > 1 ? offer : "frontier", colourAt(index), frontier.filter(run => run.offer === offer).map(pointOf))),
        ring("chosen", pointOf(best))])),
      assumedSection(answer),
    ],
  };
}

servingPages.plan = answer => deploymentsPage(answer, answer.plans[0]);
servingPages.capacity = answer =>
  buyersPage(answer, deploymentsPage(answer, answer.plans.find(plan => plan.offer === answer.offer)).sections);

servingPages.compare = ({summary, variants}) => {
  if (variants.length === 0) return {answer: "This part of the grid has no variants.", sections: []};
  const number = {title: "#", value: variant => variant.index + 1};
  const values = Object.keys(variants[0].values).map(key => ({title: key, value: variant => variant.values[key]}));
  const points =
    variants.filter(variant => variant.tpot_ms)
      .map(variant =>
             ({x: variant.tpot_ms, y: variant.output_tokens_per_s_per_gpu, note: `variant ${variant.index + 1}`}));
  return {
    ...sentences(summary),
    sections: [
      section("The variants", servingLegend(),
              table(
                [
                  number, ...values, RUN_COLUMNS.layout, RUN_COLUMNS.tokens, ...latencyColumns(""),
                  ...latencyColumns("_p99"), RUN_COLUMNS.within, RUN_COLUMNS.note
                ],
                variants)),
      points.length > 1 &&
        section("Throughput against latency", "Higher and further left is better.",
                plot(320, latencyAxis("Mean TPOT"), tokensAxis(), [dots("variants", BLUE, points)])),
      section(
        "What binds", "",
        table(
          [number, ...values, {title: "Cause", style: "prose wide", value: variant => variant.binds ?? variant.error}],
          variants)),
    ],
  };
};
