// How each page of `capacity` opens, for whoever pays: the conclusion, a row for each offer, and their costs.

// A sign goes before the number, and a code after it.
const inCurrency = (currency, format) => amount =>
  (/[A-Za-z]$/.test(currency) ? `${format(amount)}\u00a0${currency}` : currency + format(amount));

// A column whose cells show a figure over its likely range. CSV gets the range in columns of its own.
function rangedColumns(title, unit, key, show, showEnd = show) {
  const ends = offer => offer[`${key}_range`];
  const hasRange = offer => ends(offer)?.[0] < ends(offer)?.[1];
  return [
    {
      title,
      unit,
      value: offer => offer[key],
      show: (value, offer) => [show(value), hasRange(offer) && html("small", {}, ends(offer).map(showEnd).join(" to "))]
    },
    {title: `${title}, low`, unit, isCsvOnly: true, value: offer => ends(offer)?.[0]},
    {title: `${title}, high`, unit, isCsvOnly: true, value: offer => ends(offer)?.[1]},
  ];
}

const megawattHours = kwh => threeFigures(kwh / 1000);

function offersTable({offers, currency, period}) {
  const each = period === "month" ? " a month" : "";
  const about =
    offer => [offer.gpu + (offer.guessed_gpu ? " (speed guessed)" : ""), offer.terms].filter(Boolean).join(", at ");
  return table(
    [
      {
        title: "Offer",
        style: "prose",
        value: offer => offer.offer,
        show: (name, offer) => [html("b", {}, name), html("small", {}, about(offer))]
      },
      {title: "GPU and terms", isCsvOnly: true, value: about},
      ...rangedColumns(`Cost${each}`, currency, "cost", inCurrency(currency, threeFigures), abbreviated),
      {title: "To buy", unit: currency, value: offer => offer.purchase_cost, show: inCurrency(currency, abbreviated)},
      ...rangedColumns("GPUs", "", "gpus", grouped),
      ...rangedColumns("Days", "", "days", threeFigures),
      ...rangedColumns("Power", "kW", "kilowatts", kw => `${threeFigures(kw)}\u00a0kW`, threeFigures),
      ...rangedColumns(`Energy${each}`, "kWh", "energy_kwh", kwh => `${megawattHours(kwh)}\u00a0MWh`, megawattHours),
      {title: "Verdict", style: "prose", value: offer => offer.verdict},
    ],
    offers, {isBest: offer => offer === offers[0] && offer.meets_goal});
}

// The scale ends at a few times the least cost, and a dearer offer's bar is cut there, so that it cannot flatten the
// rest.
function costChart({offers, currency, period}) {
  const WIDEST = 2.5;
  const shown = offers.filter(offer => offer.meets_goal);
  if (shown.length < 2) return null;
  const isPriced = shown[0].cost !== null;
  const likely = offer => (isPriced ? offer.cost : offer.gpu_hours);
  const ends = offer => offer.cost_range ?? [likely(offer), likely(offer)];
  const end = Math.min(WIDEST * Math.min(...shown.map(likely)), Math.max(...shown.map(offer => ends(offer)[1])));
  const place = value => 100 * Math.min(1, value / end);
  const show = isPriced ? inCurrency(currency, threeFigures) : threeFigures;
  const bar = offer => {
    const [low, high] = ends(offer).map(place);
    const isCut = likely(offer) > end;
    return [
      html("span", {}, offer.offer),
      html("div", {class: "track"}, html("i", {
             class: isCut && "cut",
             style: `width: ${place(likely(offer))}%; background: ${offer === offers[0] ? GREEN : GREY}`
           }),
           !isCut && high > low &&
             html("u", {class: ends(offer)[1] > end && "open", style: `left: ${low}%; width: ${high - low}%`})),
      html("b", {}, show(likely(offer)), isCut && html("small", {}, "off the scale")),
    ];
  };
  return section(
    isPriced ? `Cost of ${period === "month" ? "a month" : "the run"}` : "GPU-hours",
    isPriced &&
      "Each bar starts at zero. The line across its end is the likely range, which should hold four runs in five.",
    html("div", {class: "costs"}, shown.map(bar)));
}

// `details` are the sections for engineers, which come last.
function buyersPage(answer, details) {
  const [headline, ...remarks] = answer.conclusion;
  return {
    answer: headline,
    remarks,
    hasOwnSetup: true,
    sections: [
      section("The offers", `Small figures are likely ranges. ${answer.power_note}`, offersTable(answer)),
      costChart(answer),
      section("The question", "", setupList()),
      details,
    ],
  };
}
