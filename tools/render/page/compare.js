// The pages of `compare`.

const fitNote = row => (row.error ? `cannot run: ${row.error}` : row.fits === false ? "does not fit" : null);

// Each variant's step less the first's, by cause. What it saves lies to the left.
function differenceSection(variants, nameOf) {
  const changed = variants.filter(variant => variant.difference_s);
  const causes = Object.keys(CAUSES).filter(cause => changed.some(variant => variant.difference_s[cause]));
  const signed = value => (value > 0 ? "+" : "") + seconds(value);
  return causes.length > 0 && changed.length <= 40 &&
    section("What makes the difference", `From the step of ${nameOf(variants[0])}.`,
            bars("What makes the difference", changed.map(nameOf), axis("", signed), signed,
                 causes.map(cause =>
                              ({...CAUSES[cause], values: changed.map(variant => variant.difference_s[cause] ?? 0)}))));
}

function tenantsPage({summary, jobs}) {
  return {
    ...sentences(summary),
    sections: [
      section(
        "Alone and together",
        "The jobs start at once, so those with equal steps send their gradients at the same time, which is the worst case.",
        table(
          [
            {title: "Job", value: job => job.file},
            {title: "Model", value: job => job.model},
            {title: "GPUs", value: job => job.gpus, show: grouped},
            {title: "Strategy", value: job => job.strategy},
            {title: "Alone", unit: "s", value: job => job.alone_s, show: seconds},
            {title: "Together", unit: "s", value: job => job.step_time_s, show: seconds},
            {title: "Change", value: job => job.change, show: signedPercent},
            {
              title: "",
              style: "wide",
              value: job => job.step_time_s,
              show: (step, job) => partsBar(TENANT_PARTS, {alone: job.alone_s, lost: step - job.alone_s}, seconds,
                                            Math.max(...jobs.map(each => each.step_time_s)))
            },
            {title: "Note", style: "bad", value: fitNote},
          ],
          jobs, {key: Object.values(TENANT_PARTS)})),
    ],
  };
}
const TENANT_PARTS = {
  alone: {label: "alone", colour: BLUE},
  lost: {label: "lost to the others", colour: RED}
};

pages.compare = answer => {
  if (answer.jobs) return tenantsPage(answer);
  const {summary, variants} = answer;
  if (variants.length === 0) return {answer: "This part of the grid has no variants.", sections: []};
  const keys = Object.keys(variants[0].values);
  const nameOf = variant => keys.map(key => `${key} ${variant.values[key]}`).join(", ");
  const feasible = variants.filter(variant => !fitNote(variant));
  const fastest =
    feasible.length > 1 && greatest(feasible, variant => variant.tokens_per_s ?? variant.gpus / variant.step_time_s);
  const shared = distinct(variants.flatMap(variant => variant.strategy ?? []));
  const notes = variants.filter(variant => variant.cause || variant.error);
  const number = {title: "#", value: variant => variant.index + 1};
  const values = keys.map(key => ({title: key, value: variant => variant.values[key]}));
  return {
    ...sentences(summary),
    sections: [
      section("The variants", [shared.length === 1 && `Each runs as ${shared[0]}. `, strategyLegend()],
              stepTable(
                [
                  number,
                  ...values,
                  shared.length > 1 && {title: "Strategy", value: variant => variant.strategy},
                  {title: "Change", value: variant => variant.change, show: signedPercent},
                ],
                variants, variant => variant === fastest)),
      differenceSection(variants, nameOf),
      notes.length > 0 &&
        section("Causes", "The parts of the step that change the most from variant 1.",
                table(
                  [
                    number,
                    ...values,
                    {title: "Cause", style: "prose wide", value: variant => variant.cause ?? fitNote(variant)},
                  ],
                  notes)),
    ],
  };
};
