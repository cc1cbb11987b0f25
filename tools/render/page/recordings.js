// The pages about recorded and captured jobs.

const RECORDED_PARTS = {
  compute_s: {label: "compute", colour: BLUE},
  exposed_comm_s: {label: "exposed transfer", colour: RED},
  exposed_late_s: {label: "waiting for late ranks", colour: ORANGE},
  idle_s: {label: "idle", colour: GREY}
};

const captureRemarks = ({assumptions = []}) => assumptions.map(each => `The capture assumes that ${each}.`);

// Those that take the most time come first, or without times, those that move the most.
function messageSection(messages) {
  const weight = message => message.calls_per_step * (message.transfer_us + message.late_us || message.bytes);
  const time = (title, key) => ({title, unit: "us", value: message => message[key], show: microseconds});
  return messages.length > 0 &&
    section("Messages", "Any times are those of one call. Wait is for a late rank to join in.",
            table(
              [
                {title: "Operation", value: message => message.op},
                {title: "Size", unit: "bytes", value: message => message.bytes, show: bytes},
                {title: "Ranks", value: message => message.ranks},
                {
                  title: "Calls a GPU",
                  value: message => message.calls_per_step,
                  show: calls => String(+calls.toFixed(2))
                },
                time("Transfer", "transfer_us"),
                time("Wait", "late_us"),
                time("Best recorded", "recorded_fastest_us"),
                {title: "Limit", value: message => message.limit},
              ],
              [...messages].sort((a, b) => weight(b) - weight(a))));
}

const operatorSection = operators => section(
  "Operators", "Matrix products, convolutions and attention are priced by their shapes, and the rest by their bytes.",
  table(
    [
      {title: "Operator", value: each => each.name},
      {title: "Of compute", value: each => each.share, show: percent},
      {title: "Priced by its", value: each => each.priced_by},
      {
        title: "",
        style: "wide",
        value: each => each.share,
        show: value => stack([{value, colour: BLUE}], operators[0].share)
      },
    ],
    operators));

// Of `simulate --trace`.
function recordingPage(step, {timeline}) {
  const runs = [["predicted", step], ["recorded", step.recorded]].filter(([, run]) => run.step_time_s);
  const longest = Math.max(...runs.map(([, run]) => run.step_time_s));
  const against = step.recorded.step_time_s ? `, against ${seconds(step.recorded.step_time_s)} as recorded` : "";
  const isCaptured = Boolean(step.operators);
  const pace = `${step.compute_basis ? "A step takes" : "One after another, the calls take"} ${
    seconds(step.step_time_s)} on ${counted(step.gpus, "GPU")}${against}.`;
  return {
    isNo: step.fits === false,
    answer: step.fits === false ?
      `This job does not fit: it needs ${gibibytes(-step.headroom_gib)} more than a GPU has.` :
      pace,
    remarks: [step.compute_basis, ...captureRemarks(step)],
    figures: isCaptured &&
      [
        [seconds(step.step_time_s), "a step"],
        [percent(step.exposed_comm_s / step.step_time_s), "exposed communication"],
        [gibibytes(step.peak_memory_gib), "peak memory"],
      ],
    sections: [
      timeline && timelineSection(timeline),
      runs.length > 0 &&
        section("Where the time goes", "On the mean GPU.",
                table(
                  [
                    {title: "Run", value: ([name]) => name},
                    {title: "Step", unit: "s", value: ([, run]) => run.step_time_s, show: seconds},
                    {title: "Exposed transfer", unit: "s", value: ([, run]) => run.exposed_comm_s, show: seconds},
                    {
                      title: "",
                      style: "wide",
                      value: ([, run]) => run.step_time_s,
                      show: (_, [, run]) => partsBar(RECORDED_PARTS, run, seconds, longest)
                    },
                  ],
                  runs, {key: Object.values(RECORDED_PARTS)})),
      messageSection(step.messages),
      isCaptured && operatorSection(step.operators),
    ],
  };
}

function rankSection(ranks) {
  const longest = greatest(ranks, rank => rank.step_time_s).step_time_s;
  const isTimed = longest > 0;
  const time = (title, key) => ({title, unit: "s", value: rank => rank[key], show: seconds});
  const teraflops = (title, key) => ({title, value: rank => rank[key] && rank[key] / 1e12, show: threeFigures});
  return section("Each rank", isTimed ? "Exposed time is that in which compute waits." : "In one step.",
                 table(
                   [
                     {title: "Rank", value: rank => rank.rank},
                     time("Step", "step_time_s"),
                     time("Compute", "compute_s"),
                     time("Exposed transfer", "exposed_comm_s"),
                     time("Exposed wait", "exposed_late_s"),
                     time("All communication", "comm_s"),
                     teraflops("TFLOP of matrix products", "gemm_flops"),
                     teraflops("TFLOP of attention", "attention_flops"),
                     {title: "Peak memory", unit: "GiB", value: rank => rank.peak_memory_gib, show: gibibytes},
                     isTimed && {
                       title: "",
                       style: "wide",
                       value: rank => rank.step_time_s,
                       show: (_, rank) => partsBar(RECORDED_PARTS, rank, seconds, longest)
                     },
                   ],
                   ranks, {key: isTimed ? Object.values(RECORDED_PARTS) : []}));
}

pages.trace = trace => {
  const {answer, remarks} = sentences(trace.summary);
  const ofStep = time => percent(time / trace.step_time_s);
  return {
    answer,
    remarks: [...remarks, ...captureRemarks(trace)],
    figures: trace.step_time_s > 0 &&
      [
        [seconds(trace.step_time_s), "a step"],
        [ofStep(trace.comm_s), "has communication running"],
        [ofStep(trace.exposed_comm_s), "exposed transfer"],
        [ofStep(trace.exposed_late_s), "waiting for late ranks"],
      ],
    sections: [rankSection(trace.recorded_ranks), messageSection(trace.messages)],
  };
};
