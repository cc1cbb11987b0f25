// The pages about training steps.

// The keys of `breakdown_s`.
const CAUSES = {
  compute: {label: "compute", colour: BLUE},
  tp: {label: "TP traffic", colour: ORANGE},
  pp: {label: "PP traffic", colour: PURPLE},
  dp: {label: "DP traffic", colour: GREEN},
  cp: {label: "CP traffic", colour: TEAL},
  ep: {label: "EP traffic", colour: RED},
  offload: {label: "offloading", colour: BROWN},
  input: {label: "reading samples", colour: SLATE},
  bubble: {label: "bubble", colour: GREY},
  host: {label: "host launch", colour: YELLOW},
};

const causesIn = steps => Object.keys(CAUSES).filter(cause => steps.some(step => step.breakdown_s[cause] > 0));
const gibibytes = value => `${value.toFixed(1)}\u00a0GiB`;

function timeBar(step, longest) {
  return stack(causesIn([step]).map(cause => {
    const value = step.breakdown_s[cause];
    return {...CAUSES[cause], value, title: `${CAUSES[cause].label}: ${seconds(value)}, ${percent(value / step.step_time_s)}`};
  }), longest);
}

// `columns` come first, and say what each step is.
function stepTable(columns, steps, isBest) {
  const longest = Math.max(...steps.map(step => step.step_time_s));
  return table([
    ...columns,
    {title: "Step", unit: "s", value: step => step.step_time_s, show: seconds},
    {title: "Tokens/s", value: step => step.tokens_per_s, show: grouped},
    {title: "MFU", value: step => step.mfu, show: percent},
    {title: "Memory", unit: "GiB", value: step => step.peak_memory_gib, show: gibibytes},
    {title: "Where the time goes", unit: "s of compute", style: "wide", value: step => step.breakdown_s.compute,
     show: (_, step) => timeBar(step, longest)},
  ], steps, {isBest, key: causesIn(steps).map(cause => CAUSES[cause])});
}

function stepFigures(step) {
  return [
    [seconds(step.step_time_s), "a step"],
    step.tokens_per_s && [grouped(step.tokens_per_s), "tokens/s"],
    step.mfu && [percent(step.mfu), "MFU"],
    [percent(step.exposed_comm_s / step.step_time_s), "exposed communication"],
    step.peak_memory_gib && [gibibytes(step.peak_memory_gib), "peak memory"],
  ];
}

function timeSection(step) {
  const traffic = cause => step.traffic[cause] ?? {};
  const longest = Math.max(...Object.values(step.breakdown_s));
  return section(
    "Where the time goes", "On the mean GPU. Traffic costs only the time that compute waits for it; the rest is hidden. In flight adds up all its operations.",
    table([
      {title: "Cause", value: cause => CAUSES[cause].label},
      {title: "Time", unit: "s", value: cause => step.breakdown_s[cause], show: seconds},
      {title: "Share", value: cause => step.breakdown_s[cause] / step.step_time_s, show: percent},
      {title: "", style: "wide", value: cause => step.breakdown_s[cause], show: (value, cause) => stack([{...CAUSES[cause], value}], longest)},
      {title: "In flight", unit: "s", value: cause => traffic(cause).busy_s, show: seconds},
      {title: "Sent", unit: "bytes", value: cause => traffic(cause).bytes_per_gpu, show: bytes},
      {title: "Mostly", value: cause => traffic(cause).op, show: (op, cause) => `${op} of ${bytes(traffic(cause).op_bytes)}`},
      {title: "Limit", value: cause => traffic(cause).limit},
    ], Object.keys(CAUSES).filter(cause => step.breakdown_s[cause] > 0 || cause in step.traffic)));
}

function memorySection(stages) {
  const parts = {weights: BLUE, gradients: TEAL, optimizer: PURPLE, activations: ORANGE, logits: RED, kv_cache: GREEN, buffers: YELLOW, reserve: GREY};
  const capacity = {
    afterDatasetsDraw({ctx: context, scales: {x, y}}) {
      const half = y.height / stages.length / 2;
      context.fillStyle = "#1b2430";
      stages.forEach((stage, index) =>
        context.fillRect(x.getPixelForValue(stage.capacity_gib) - 1, y.getPixelForValue(index) - half, 2, 2 * half));
    },
  };
  const most = Math.max(...stages.map(stage => stage.capacity_gib));
  return section(
    "Memory by stage", `On one GPU, at its peak. The black line is what the GPU has, ${gibibytes(most)}.`,
    chart(80 + Math.min(640, stages.length * (stages.length > 8 ? 20 : 32)), "Memory by stage", {
      type: "bar",
      data: {
        labels: stages.map(stage => `stage ${stage.stage}`),
        datasets: Object.entries(parts)
          .map(([label, colour]) => ({label: label.replace("kv_", "KV "), backgroundColor: colour, data: stages.map(stage => stage[`${label}_gib`])}))
          .filter(dataset => dataset.data.some(value => value > 0)),
      },
      options: {
        indexAxis: "y",
        scales: {x: axis("", value => `${value} GiB`, {stacked: true, suggestedMax: most * 1.02}), y: {stacked: true, grid: {display: false}}},
        plugins: {tooltip: {mode: "index", axis: "y", callbacks: {label: item => `${item.dataset.label}: ${gibibytes(item.raw)}`}}},
      },
      plugins: [capacity],
    }));
}

function stepSections(step, {timeline, nodes}) {
  return [timeline && timelineSection(timeline, step), timeSection(step), nodes && machineSection(nodes, step.links),
          step.memory && memorySection(step.memory)];
}

pages.simulate = (step, extras) => {
  const need = stage => stage.allocated_gib + stage.reserve_gib - stage.capacity_gib;
  const tightest = step.memory && greatest(step.memory, need);
  const pace = step.tokens_per_s ? `, at ${grouped(step.tokens_per_s)} tokens/s` : "";
  return {
    isNo: step.fits === false,
    answer: step.fits === false
      ? `This job does not fit: stage ${tightest.stage} needs ${gibibytes(need(tightest))} more than its GPU has.`
      : `A step takes ${seconds(step.step_time_s)}${pace}, and ${percent(step.exposed_comm_s / step.step_time_s)} of it is exposed communication.`,
    remarks: [step.limited_by && `It is limited by ${step.limited_by}.`, ...(step.notes ?? [])],
    figures: stepFigures(step),
    sections: stepSections(step, extras),
  };
};

// What the abbreviations in the names of strategies mean, without the rest about the terminal's table.
const strategyLegend = () => printed.find(paragraph => paragraph.startsWith("mb: "))?.split(/\sGiB:/)[0];

function searchSection({candidates, rejected}) {
  const rows = Object.entries(rejected).filter(([, count]) => count > 0);
  return rows.length > 0 && section("The search", `Why the others of ${counted(candidates, "candidate")} were rejected.`, table([
    {title: "Reason", value: ([reason]) => reason.replaceAll("_", " ")},
    {title: "Candidates", value: ([, count]) => count, show: grouped},
    {title: "", style: "wide", value: ([, count]) => count, show: value => stack([{value, colour: SLATE}], candidates)},
  ], rows));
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
    answer: `The best plan is ${best.strategy}: a step takes ${seconds(best.step_time_s)}, at ${grouped(best.tokens_per_s)} tokens/s.`,
    remarks: [`It is limited by ${best.limited_by}.`, ...best.notes],
    figures: stepFigures(best),
    sections: [
      section("Ranked plans", strategyLegend(), stepTable(
        [{title: "#", value: plan => answer.plans.indexOf(plan) + 1}, {title: "Strategy", value: plan => plan.strategy}],
        answer.plans, plan => plan === best)),
      stepSections(best, extras), searchSection(answer),
    ],
  };
};
