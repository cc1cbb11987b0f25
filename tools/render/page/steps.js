// The pages about training steps.

// The keys of `breakdown_s`. Only a recording has `transfer` and `idle`.
const CAUSES = {
  compute: {label: "compute", colour: BLUE},
  tp: {label: "TP traffic", colour: ORANGE},
  pp: {label: "PP traffic", colour: PURPLE},
  dp: {label: "DP traffic", colour: GREEN},
  cp: {label: "CP traffic", colour: TEAL},
  ep: {label: "EP traffic", colour: RED},
  offload: {label: "offloading", colour: BROWN},
  input: {label: "reading samples", colour: SLATE},
  transfer: {label: "exposed transfer", colour: RED},
  bubble: {label: "bubble", colour: GREY},
  host: {label: "host launch", colour: YELLOW},
  idle: {label: "idle", colour: YELLOW},
};

const causesIn = steps => Object.keys(CAUSES).filter(cause => steps.some(step => step.breakdown_s?.[cause] > 0));
const gibibytes = value => `${value.toFixed(1)}\u00a0GiB`;

// `columns` come first, and say what each step is.
function stepTable(columns, steps, isBest) {
  const longest = Math.max(...steps.map(step => step.step_time_s ?? 0));
  return table(
    [
      ...columns,
      {title: "Step", unit: "s", value: step => step.step_time_s, show: seconds},
      {title: "Tokens/s", value: step => step.tokens_per_s, show: grouped},
      {title: "MFU", value: step => step.mfu, show: percent},
      {title: "Memory", unit: "GiB", value: step => step.peak_memory_gib, show: gibibytes},
      {title: "Note", style: "bad", value: step => (step.error ? "cannot run" : fitNote(step))},
      {
        title: "Where the time goes",
        unit: "s of compute",
        style: "wide",
        value: step => step.breakdown_s?.compute,
        show: (_, step) => partsBar(CAUSES, step.breakdown_s, seconds, longest)
      },
    ],
    steps, {isBest, key: causesIn(steps).map(cause => CAUSES[cause])});
}

const stepRemarks =
  step => [`Allowing for the model's usual error, a step takes ${step.step_time_range_s.map(seconds).join(" to ")}.`,
           `It is limited by ${step.limited_by}.`,
           ...step.notes,
];

function stepFigures(step) {
  return [
    [seconds(step.step_time_s), "a step"],
    step.job.phase === "prefill" && [seconds(step.latency_s), "latency"],
    step.tokens_per_s && [grouped(step.tokens_per_s), "tokens/s"],
    step.latency_s ? [grouped(step.tokens_per_s_per_gpu), "tokens/s a GPU"] :
                     [percent(step.mfu), "MFU, of the 16-bit peak"],
    [percent(step.exposed_comm_s / step.step_time_s), "exposed communication"],
    step.peak_memory_gib && [gibibytes(step.peak_memory_gib), "peak memory"],
  ];
}

function timeSection(step) {
  const traffic = cause => step.traffic[cause] ?? {};
  const {compute, ...others} = step.breakdown_s;
  const times = {...(step.compute_split_s ?? {compute}), ...others};
  const causes = {
    arithmetic: {label: "arithmetic", colour: BLUE},
    memory_bandwidth: {label: "memory-bound kernels", colour: PALE_BLUE},
    ...CAUSES
  };
  const longest = Math.max(...Object.values(times));
  return section(
    "Where the time goes",
    "On the mean GPU. The bubble is waiting for other ranks, and host launch for the CPU. Traffic costs only the time that compute waits for it; the rest is hidden. In flight adds up all its operations.",
    table(
      [
        {title: "Cause", value: cause => causes[cause].label},
        {title: "Time", unit: "s", value: cause => times[cause], show: seconds},
        {title: "Share", value: cause => times[cause] / step.step_time_s, show: percent},
        {
          title: "",
          style: "wide",
          value: cause => times[cause],
          show: (value, cause) => stack([{...causes[cause], value}], longest)
        },
        {title: "In flight", unit: "s", value: cause => traffic(cause).busy_s, show: seconds},
        {title: "Sent", unit: "bytes", value: cause => traffic(cause).bytes_per_gpu, show: bytes},
        {
          title: "Mostly",
          value: cause => traffic(cause).op,
          show: (op, cause) => `${op} of ${bytes(traffic(cause).op_bytes)}`
        },
        {title: "Limit", value: cause => traffic(cause).limit},
      ],
      Object.keys(causes).filter(cause => times[cause] > 0 || cause in step.traffic)));
}

function memorySection(stages) {
  const parts = {
    weights: BLUE,
    gradients: TEAL,
    optimizer: PURPLE,
    activations: ORANGE,
    logits: RED,
    kv_cache: GREEN,
    recurrent_state: TEAL,
    buffers: YELLOW,
    reserve: GREY
  };
  const capacity = {
    afterDatasetsDraw({ctx: context, scales: {x, y}}) {
      const half = y.height / stages.length / 2;
      context.fillStyle = "#1b2430";
      stages.forEach((stage, index) => context.fillRect(x.getPixelForValue(stage.capacity_gib) - 1,
                                                        y.getPixelForValue(index) - half, 2, 2 * half));
    },
  };
  const most = Math.max(...stages.map(stage => stage.capacity_gib));
  return section(
    "Memory by stage", `On one GPU, at its peak. The black line is what the GPU has, ${gibibytes(most)}.`,
    bars("Memory by stage", stages.map(stage => `stage ${stage.stage}`),
         axis("", value => `${value} GiB`, {suggestedMax: most * 1.02}), gibibytes,
         Object.entries(parts)
           .map(([key, colour]) =>
                  ({label: key.replace("kv_", "KV "), colour, values: stages.map(stage => stage[`${key}_gib`])}))
           .filter(part => part.values.some(value => value > 0)),
         [capacity]));
}

// Of `simulate --explain`.
const upgradeSection = upgrades => section(
  "What would help", "Each is doubled alone and the strategy is held, so the savings do not add up.",
  table(
    [
      {title: "With twice the", value: upgrade => upgrade.resource},
      {title: "Step", unit: "s", value: upgrade => upgrade.step_time_s, show: seconds},
      {title: "Saves", value: upgrade => upgrade.share, show: percent},
      {
        title: "",
        style: "wide",
        value: upgrade => upgrade.share,
        show: value => value > 0 && stack([{value, colour: GREEN}], greatest(upgrades, upgrade => upgrade.share).share)
      },
    ],
    upgrades));

function batchSection(curve, batch) {
  const point = each =>
    ({x: each.latency_s * 1e6, y: each.tokens_per_s_per_gpu, note: `batch ${grouped(each.global_batch)}`});
  const own = curve.find(each => each.global_batch === batch);
  return section("Throughput against latency", "Each point is a size of batch.",
                 plot(340, timeAxis("Latency", {beginAtZero: false}), axis("Tokens/s a GPU", grouped), [
                   line("batches", BLUE, curve.map(point)),
                   dots("does not fit", RED, curve.filter(each => !each.fits).map(point), {order: -1}),
                   own && ring("this batch", point(own)),
                 ]));
}

function stepSections(step, {timeline, nodes}) {
  return [
    step.batch_curve?.length > 1 && batchSection(step.batch_curve, step.job.global_batch),
    timeline && timelineSection(timeline, step.job), timeSection(step), step.upgrades && upgradeSection(step.upgrades),
    nodes && machineSection(nodes, step.links), step.memory && memorySection(step.memory)
  ];
}

pages.simulate = (step, extras) => {
  if (step.recorded) return recordingPage(step, extras);
  const need = stage => stage.allocated_gib + stage.reserve_gib - stage.capacity_gib;
  const tightest = step.memory && greatest(step.memory, need);
  const pace = step.tokens_per_s ? `, at ${grouped(step.tokens_per_s)} tokens/s` : "";
  return {
    isNo: step.fits === false,
    answer: step.fits === false ?
      `This job does not fit: stage ${tightest.stage} needs ${gibibytes(need(tightest))} more than its GPU has.` :
      `A step takes ${seconds(step.step_time_s)}${pace}, and ${
        percent(step.exposed_comm_s / step.step_time_s)} of it is exposed communication.`,
    remarks: stepRemarks(step),
    figures: stepFigures(step),
    sections: stepSections(step, extras),
  };
};

const strategyLegend = () => report.extras.strategy_legend;
const MFU_LEGEND = " MFU: the model's FLOP/s as a share of the GPUs' 16-bit peak.";

function searchSection({candidates, rejected}) {
  const rows = Object.entries(rejected).filter(([, count]) => count > 0);
  return rows.length > 0 &&
    section("The search", `Why the others of ${counted(candidates, "candidate")} were rejected.`,
            table(
              [
                {title: "Reason", value: ([reason]) => reason.replaceAll("_", " ")},
                {title: "Candidates", value: ([, count]) => count, show: grouped},
                {
                  title: "",
                  style: "wide",
                  value: ([, count]) => count,
                  show: value => stack([{value, colour: SLATE}], candidates)
                },
              ],
              rows));
}

pages.plan = (answer, extras) => {
  const [best] = answer.plans;
  if (!best) {
    return {
      answer: `Nothing fits: the closest plan is ${gibibytes(answer.closest.short_by_gib)} short on each GPU.`,
      remarks: [`It would fit with ${listed(answer.would_fit, "disjunction")}.`],
      sections: [searchSection(answer)],
    };
  }
  return {
    answer: `The best plan is ${best.strategy}: a step takes ${seconds(best.step_time_s)}, at ${
      grouped(best.tokens_per_s)} tokens/s.`,
    remarks: stepRemarks(best),
    figures: stepFigures(best),
    sections: [
      section("Ranked plans",
              [
                strategyLegend(), MFU_LEGEND,
                answer.plans.some(plan => plan.tie) && " =: too close to the best to tell apart."
              ],
              stepTable(
                [
                  {
                    title: "#",
                    value: plan => answer.plans.indexOf(plan) + 1,
                    show: (place, plan) => `${place}${plan.tie ? "=" : ""}`
                  },
                  {title: "Strategy", value: plan => plan.strategy}
                ],
                answer.plans, plan => plan === best)),
      stepSections(best, extras),
      searchSection(answer),
    ],
  };
};
