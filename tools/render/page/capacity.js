// The pages of `capacity`, past their opening.

const abbreviated = count =>
  count.toLocaleString("en-US", {notation: "compact", maximumSignificantDigits: 3}).replace("K", "k");
const threeFigures = new Intl.NumberFormat("en-US", {maximumSignificantDigits: 3}).format;

// A line for each offer. `limit` is a level that must not be passed.
function frontierPlot(frontier, chosen, x, y, pointOf, limit) {
  const points = frontier.map(pointOf), ends = [least, greatest].map(end => end(points, point => point.x).x);
  return plot(360, x, y, [
    ...distinct(frontier.map(size => size.offer))
      .map((offer, index) => line(
             offer, colourAt(index),
             frontier.filter(size => size.offer === offer).map(size => ({...pointOf(size), note: size.strategy})))),
    limit.value && guide(limit.label, RED, ends.map(end => ({x: end, y: limit.value}))),
    chosen && ring("chosen", pointOf(chosen)),
  ]);
}

function trainingCapacity(answer, {days: deadline, budget}) {
  const {frontier, clusters} = answer;
  const chosen = frontier.find(size => size.offer === answer.offer && size.gpus === answer.gpus);
  const isPriced = frontier.some(size => size.cost !== null);
  const gpus = () => axis("GPUs", grouped, {base: 2});
  const shares = size =>
    Object.fromEntries(Object.entries(size.breakdown_s).map(([cause, time]) => [cause, time / size.step_time_s]));
  // Sizes that cost far more than the chosen one run off the top.
  const burden = size => size.cost ?? size.gpu_hours;
  const top = Math.min(...frontier.map(size => 3 * burden(size)));
  const isCut = frontier.some(size => burden(size) > top);
  const scaling =
    clusters.map(({offer, scaling}) => html("p", {}, clusters.length > 1 && html("b", {}, `${offer}: `), scaling));
  return frontier.length > 0 &&
    [
      frontier.length > 1 &&
        pair(section("Days by size", "Each size with its best strategy.",
                     frontierPlot(frontier, chosen, gpus(), axis("Days", threeFigures, {base: 10}),
                                  size => ({x: size.gpus, y: size.days}), {label: "deadline", value: deadline})),
             section(isPriced ? "Cost by size" : "GPU-hours by size", "Larger jobs mostly use their GPUs less well.",
                     frontierPlot(frontier, chosen, gpus(),
                                  axis(isPriced ? "Cost" : "GPU-hours", abbreviated, isCut ? {max: top} : {}),
                                  size => ({x: size.gpus, y: burden(size)}), {label: "budget", value: budget}))),
      section("Where scaling stops paying", "", scaling),
      section("Every size", [strategyLegend(), MFU_LEGEND],
              table(
                [
                  clusters.length > 1 && {title: "Offer", value: size => size.offer},
                  {title: "GPUs", value: size => size.gpus, show: grouped},
                  {title: "Strategy", value: size => size.strategy},
                  {title: "Step", unit: "s", value: size => size.step_time_s, show: seconds},
                  {title: "MFU", value: size => size.mfu, show: percent},
                  {title: "Days", value: size => size.days, show: threeFigures},
                  {title: "GPU-hours", value: size => size.gpu_hours, show: abbreviated},
                  {title: "Cost", value: size => size.cost, show: abbreviated},
                  {title: "Lost to failures", value: size => 1 - size.goodput || null, show: percent},
                  {
                    title: "Shares of a step",
                    unit: "compute",
                    style: "wide",
                    value: size => shares(size).compute,
                    show: (_, size) => partsBar(CAUSES, shares(size), percent, 1)
                  },
                ],
                frontier, {isBest: size => size === chosen, key: causesIn(frontier).map(cause => CAUSES[cause])})),
    ];
}

function servingCapacity(answer, {max_latency_ms: limit}) {
  const {frontier} = answer;
  const chosen = frontier.find(size => size.offer === answer.offer && size.instance_gpus === answer.instance_gpus);
  const gpus = () => axis("GPUs in an instance", grouped, {base: 2});
  return frontier.length > 0 && [
    frontier.length > 1 &&
      pair(section("The frontier", "Each size of instance with its best strategy and batch.",
                   frontierPlot(frontier, chosen, gpus(), axis("Tokens/s a GPU", grouped),
                                size => ({x: size.instance_gpus, y: size.tokens_per_s_per_gpu}), {})),
           section("Latency", "At that batch.",
                   frontierPlot(frontier, chosen, gpus(), timeAxis("Latency"),
                                size => ({x: size.instance_gpus, y: size.latency_s * 1e6}),
                                {label: "limit", value: limit * 1e3}))),
    section("Every size", strategyLegend(),
            table(
              [
                {title: "Offer", value: size => size.offer},
                {title: "GPUs in an instance", value: size => size.instance_gpus, show: grouped},
                {title: "Strategy", value: size => size.strategy},
                {title: "Batch", value: size => size.job.global_batch, show: grouped},
                {title: "Latency", unit: "s", value: size => size.latency_s, show: seconds},
                {title: "Tokens/s a GPU", value: size => size.tokens_per_s_per_gpu, show: grouped},
                {title: "GPUs in all", value: size => size.gpus, show: grouped},
                {title: "A million tokens", value: size => size.cost_per_million_tokens, show: threeFigures},
                {title: "Note", style: "bad", value: size => (size.meets_goal ? null : "over the latency limit")},
              ],
              frontier, {isBest: size => size === chosen})),
  ];
}

pages.capacity = (answer, extras) =>
  buyersPage(answer, (answer.clusters ? trainingCapacity : servingCapacity)(answer, extras));
