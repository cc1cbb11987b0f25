// The page of `collective`.

const protocolName = choice => choice.protocol.replace("ll", "LL");

pages.collective = ({op, gpus, points}) => {
  const bySize = [...points].sort((a, b) => a.bytes - b.bytes), sized = bySize.filter(point => point.bytes > 0);
  const [smallest, largest] = [bySize[0], bySize.at(-1)];
  const peak = greatest(bySize, point => point.busbw_gb_s);
  const way = point => `${point.algorithm} (${protocolName(point)})`;
  const limit = point => point.limiting_link || point.limit;
  const others = distinct(points.flatMap(point => (point.alternatives ?? []).map(other => other.algorithm)));
  const other = (point, algorithm) => point.alternatives.find(each => each.algorithm === algorithm);

  function curves(value) {
    const at = point => ({x: point.bytes, y: point[value]});
    if (others.length > 0) {
      return [
        ...others.map((name, index) =>
                        line(name, colourAt(index), sized.flatMap(point => other(point, name) ?? []).map(at))),
        dots("NCCL's choice", "#1b2430", sized.map(at),
             {backgroundColor: "transparent", pointRadius: 5, borderWidth: 1.5, order: -1})
      ];
    }
    return [
      line("", GREY, sized.map(at), {pointRadius: 0, pointHoverRadius: 0, order: 1}),
      ...distinct(sized.map(way))
        .map((name, index) =>
               dots(name, colourAt(index), sized.filter(point => way(point) === name).map(at), {pointRadius: 3}))
    ];
  }
  const half = sized.find(point => point.busbw_gb_s >= peak.busbw_gb_s / 2);
  return {
    answer: `On ${counted(gpus, "GPU")}, ${op} of ${bytes(largest.bytes)} takes ${
      microseconds(largest.time_us)}, at a bus bandwidth of ${rate(largest.busbw_gb_s)}.`,
    remarks: [`At that size it runs as ${way(largest)}, limited by ${
      limit(largest) === "channels" ? "NCCL's channels" : limit(largest)}.`],
    figures: [
      [microseconds(smallest.time_us), `for ${bytes(smallest.bytes)}`], [rate(peak.busbw_gb_s), "peak bus bandwidth"],
      half && half !== sized[0] && [bytes(half.bytes), "first reaches half of that"]
    ],
    sections: [
      sized.length > 1 &&
        pair(section("Bandwidth against size", "As nccl-tests counts both.",
                     plot(360, sizeAxis("Size"), axis("Bus bandwidth", rate), curves("busbw_gb_s"))),
             section("Time against size", "Where it is flat, latency is all that counts.",
                     plot(360, sizeAxis("Size"), timeAxis("Time", {base: 10}), curves("time_us")))),
      section(
        "Every size",
        others.length > 0 ? "NCCL's choice, and then each algorithm with its best protocol. The fastest is green." : "",
        table(
          [
            {title: "Size", unit: "bytes", value: point => point.bytes, show: bytes},
            {title: "Time", unit: "us", value: point => point.time_us, show: microseconds},
            {title: "algbw", unit: "GB/s", value: point => point.algbw_gb_s, show: rate},
            {title: "busbw", unit: "GB/s", value: point => point.busbw_gb_s, show: rate},
            {title: "Algorithm", value: point => point.algorithm},
            {title: "Protocol", value: protocolName},
            {title: "Channels", value: point => point.channels},
            others.length === 0 && {title: "Limit", value: limit},
            ...others.map(name => ({
                            title: name,
                            unit: "us",
                            value: point => other(point, name)?.time_us,
                            show: (time, point) =>
                              html("span", {class: point.alternatives.every(each => each.time_us >= time) && "good"},
                                   microseconds(time)),
                          })),
          ],
          points)),
    ],
  };
};
