// Builds the page of the command that wrote this file.

// A command's text opens with lines such as "Cluster  8 GPUs: ...", which go on under the same indent.
function setupList() {
  const [opening, ...rest] = printed.map(paragraph => paragraph.replaceAll(/\n {9}(?! )/g, " ").split("\n"));
  // `capacity` names each cluster over its own table.
  const lines = [...rest.map(([first]) => first).filter(first => first.startsWith("Cluster  ")), ...opening];
  const entries = lines.map(each => each.replace(/, in microseconds,(.*); \* .*/, ",$1"))
                    .map(each => /^(?=.{7} {2})([A-Z][a-z]+) +(.*)/.exec(each))
                    .filter(Boolean);
  return html("dl", {class: "setup"},
              entries.map(([, label, value]) => [html("dt", {}, label), html("dd", {}, value)]));
}

{
  const {answer, remarks = [], figures, sections, isNo = !report.verdict, hasOwnSetup} =
    (report.answer.workload === "serving" ? servingPages : pages)[report.command](report.answer, report.extras);
  document.title = `hopcast ${report.command}: ${answer}`;
  filled(document.querySelector("main"), {}, [
    html("header", {class: isNo && "no"}, html("div", {class: "command"}, `hopcast ${report.command}`),
         html("h1", {}, answer), remarks.filter(Boolean).map(remark => html("p", {class: "remark"}, remark)),
         distinct(report.warnings).map(warning => html("p", {class: "warning"}, `Warning: ${warning}`)),
         !hasOwnSetup && setupList()),
    figures &&
      html("div", {class: "figures"},
           figures.filter(Boolean).map(([value, label]) => html("div", {}, html("b", {}, value), label))),
    sections,
  ]);
  // Where scripts cannot run, the text is all that there is to see.
  document.querySelector("details").open = false;
  document.querySelector("summary").append(` (hopcast ${report.version})`);
}
