// The pages that hold predictions against measurements.

// Points are {x: measured, y: predicted}, in microseconds.
function agreementPlot(datasets, tolerance) {
  const times = datasets.flatMap(dataset => dataset.data.flatMap(({x, y}) => [x, y]));
  const range = {base: 10, min: least(times, time => time) / 1.5, max: greatest(times, time => time) * 1.5};
  const diagonal = ratio => [range.min, range.max].map(x => ({x, y: x * ratio}));
  return plot(400, axis("Measured", microseconds, range), axis("Predicted", microseconds, range), [
    ...datasets,
    {...guide("exact", SLATE, diagonal(1)), borderDash: [], clip: 0},
    tolerance && {...guide("tolerance", GREY, diagonal(1 + tolerance)), clip: 0},
    tolerance && tolerance < 1 && {...guide("", GREY, diagonal(1 - tolerance)), clip: 0},
  ]);
}

function errorPlot(datasets, tolerance) {
  const errors =
    datasets.map(dataset => ({...dataset, data: dataset.data.map(point => ({...point, y: point.y / point.x - 1}))}));
  const times = datasets.flatMap(dataset => dataset.data.map(point => point.x));
  const range = {base: 10, min: least(times, time => time) / 1.5, max: greatest(times, time => time) * 1.5};
  const level = y => [range.min, range.max].map(x => ({x, y}));
  return plot(400, axis("Measured", microseconds, range), axis("Error", signedPercent, {grace: "5%"}), [
    ...errors,
    {...guide("exact", SLATE, level(0)), borderDash: []},
    tolerance && guide("tolerance", GREY, level(tolerance)),
    tolerance && guide("", GREY, level(-tolerance)),
  ]);
}

const agreementSections = (datasets, tolerance) =>
  pair(section("Predicted against measured", "On the line, the two agree.", agreementPlot(datasets(), tolerance)),
       section("Error", "Above the line, the prediction is too slow.", errorPlot(datasets(), tolerance)));

pages.calibrate = ({series, constants}) => {
  const points = total(series.map(each => each.points));
  const mean = (key, among = series) =>
    total(among.map(each => each[key] * each.points)) / total(among.map(each => each.points));
  const tested = series.filter(each => each.error_left_out !== null);
  const cloud = when =>
    series.flatMap(each => each.measured_us.map((x, point) => ({x, y: each[`${when}_us`][point], note: each.name})));
  const significant = value => String(Number(value.toPrecision(4)));
  return {
    answer: constants.length > 0 ?
      `Fitting ${counted(constants.length, "constant")} takes the mean error from ${percent(mean("error_before"))} to ${
        percent(mean("error_after"))}, over ${counted(points, "measurement")}.` :
      `These measurements determine no constant, so the mean error stays at ${percent(mean("error_after"))}.`,
    remarks: printed[0].replaceAll("\n  ", " ").split("\n").filter(each => / is (taken to be )?of /.test(each)),
    figures: [
      [percent(mean("error_before")), "mean error before"], [percent(mean("error_after")), "mean error after"],
      tested.length > 0 && [percent(mean("error_left_out", tested)), "on points left out of the fit"]
    ],
    sections: [
      agreementSections(() => [dots("after", BLUE, cloud("after"), {pointRadius: 2.5}),
                               dots("before", GREY, cloud("before"), {pointRadius: 2.5, order: 1})]),
      section("Mean error by series", "A trial fit leaves out every third point, and is then tested on those.",
              table(
                [
                  {title: "Series", value: each => each.name},
                  {title: "Source", style: "prose", value: each => each.source},
                  {title: "Points", value: each => each.points},
                  {title: "Before", value: each => each.error_before, show: percent},
                  {title: "After", value: each => each.error_after, show: percent},
                  {title: "Left out", value: each => each.error_left_out, show: percent},
                ],
                series)),
      constants.length > 0 &&
        section("Fitted constants", "The uncertainty is one standard deviation.",
                table(
                  [
                    {title: "Constant", value: each => each.name},
                    {title: "Before", value: each => each.before, show: significant},
                    {title: "After", value: each => each.after, show: significant},
                    {title: "Change", value: each => each.after / each.before - 1, show: signedPercent},
                    {title: "Uncertainty", value: each => each.uncertainty, show: share => "\u00b1" + percent(share)},
                    {title: "Note", value: each => (each.at_bound ? "at its bound" : null)},
                  ],
                  constants)),
    ],
  };
};

pages.validate = answer => {
  const {ok, tolerance, within_tolerance: isWithin, order_holds: orderHolds, gpu, plans, skipped, script} = answer;
  if (script)
    return {answer: "Nothing is measured yet: the script is written, and has still to be played.", sections: []};
  const whole = plan => plan.kinds.at(-1);
  const worst = whole(greatest(plans, plan => Math.abs(whole(plan).error)));
  const subject =
    plans.length === 1 ? `what was played is${isWithin ? "" : " not"}` : `${isWithin ? "" : "not "}every plan is`;
  const order = plans.length === 1 ? "" :
    orderHolds                     ? (isWithin ? ", and their order holds" : "") :
                                     `, ${isWithin ? "but" : "and"                    } their order does not hold`;
  const unplayed = skipped.map(plan => ` Plan ${plan.number} could not be played: ${plan.reason}.`).join("");
  const point = (kind, plan) =>
    ({x: kind.measured_s * 1e6, y: kind.predicted_s * 1e6, note: `${kind.kind} of ${plan.name}`});
  return {
    answer: `${ok ? "Confirmed" : "Not confirmed"}: on ${gpu}, ${subject} within ${
      + (100 * tolerance).toFixed(3)}% of its prediction${order}.${unplayed}`,
    figures: [
      [seconds(whole(plans[0]).predicted_s), `predicted for plan ${plans[0].number}`],
      [seconds(whole(plans[0]).measured_s), `measured for plan ${plans[0].number}`],
      [signedPercent(worst.error), plans.length > 1 ? "largest error of a plan" : "error"]
    ],
    sections:
      [
        agreementSections(
          () => [dots("plans", BLUE, plans.map(plan => point(whole(plan), plan)), {pointRadius: 6}),
                 dots("their parts", ORANGE,
                      plans.flatMap(plan => plan.kinds.slice(0, -1).map(kind => point(kind, plan))), {order: 1}),
  ],
          tolerance),
        plans.map(plan =>
                    section(`Plan ${plan.number}: ${plan.name}`,
                            `Played on ${counted(plan.gpus, "GPU")}. Not covered: ${plan.unconfirmed.join("; ")}.`,
                            table(
                              [
                                {title: "What", value: kind => kind.kind},
                                {title: "Predicted", unit: "s", value: kind => kind.predicted_s, show: seconds},
                                {title: "Measured", unit: "s", value: kind => kind.measured_s, show: seconds},
                                {
                                  title: "Error",
                                  value: kind => kind.error,
                                  show: error => html("span", {class: Math.abs(error) <= tolerance ? "good" : "bad"},
                                                      signedPercent(error))
                                },
                              ],
                              plan.kinds))),
      ],
  };
};
