// One model: its row, and the evidence that opens below it.

// Pairs of a tone and a text.
function tagsOf(model) {
  const { change, diagnosis } = model;
  return [
    ...(change?.concerns ?? []).map((concern) => [change.tone, concern]),
    change?.notable && !change.concerns.length && ["fixed", "differs"],
    model.node && ["bad", `diverges at ${diagnosis.op_type || diagnosis.node}`],
    model.unchecked && data.ran && ["warn", "no value checked"],
    model.computedIn && ["warn", `computed in ${model.computedIn}`],
    model.noted && ["warn", "has a note"],
    model.warnings && ["warn", counted(model.warnings.length, "warning")],
    model.moved && ["idle", "moved"],
    model.inputs && ["idle", "generated inputs"],
    model.cached && ["idle", "reused"],
  ].filter(Boolean);
}

function modelRow(model, open, isWanted) {
  const summary = [
    el("span.name", model.name),
    tagsOf(model).map(([tone, text]) => el(`span.tag.${tone}`, text)),
    el("span.time", model.seconds && duration(model.seconds)),
  ];
  const row = fold(isWanted ? "details.model.wanted" : "details.model", summary, () => evidence(model), open);
  // Not on "toggle", which a row that starts open fires too.
  row.firstChild.addEventListener("click", () => {
    if (!row.open) notePlace(placeOf(model));
    else if (modelInAddress() === model) notePlace({ model: "", result: "" });
  });
  return row;
}

function evidence(model) {
  const missed = model.checks.filter((check) => !check.passed);
  const matched = model.checks.filter((check) => check.passed);
  const topics = (model.topics ?? []).map((topic, index) => [index > 0 && " and ", el("code", topic)]);
  return el(
    "div.evidence",
    model.message && el("p.message", model.message),
    model.rule && pasteable(model.rule, "rule"),
    model.standing && el("p.muted", model.standing),
    model.unchecked && el("p.callout.warn", "No value was checked."),
    (model.warnings ?? []).map((warning) => el("p.callout.warn", warning)),
    model.change && changeView(model.change),
    model.diagnosis && diagnosis(model),
    missed.length > 0 && pagedList("div.misses", missed, miss, 2),
    model.explain && [el("p", "To find the node at fault:"), pasteable(model.explain, "command")],
    matched.length > 0 && model.change?.notable && el("p", "Its own checks, against its test data or the reference:"),
    matched.length > 0 && matches(matched),
    model.inputs && el("div", model.inputs.map((line) => el("p", line))),
    el(
      "div.foot",
      el(
        "div.small.muted",
        el("p", circumstances(model).join(" · ")),
        topics.length > 0 && el("p", `${data.help} `, topics, "."),
      ),
      copyButton("Copy link", addressOf(placeOf(model))),
    ),
  );
}

function circumstances(model) {
  const stages = Object.entries(model.stages ?? {}).map(([stage, seconds]) => `${stage} ${duration(seconds)}`);
  return present([
    model.code,
    data.ran && present([model.device, model.precision]).join(", "),
    model.confirmed && "confirmed in a second process",
    stages.join(", "),
    model.memory && `peak memory ${whole(Math.round(model.memory / 2 ** 20))} MiB`,
    model.file,
  ]);
}

function diagnosis({ node, diagnosis }) {
  return el(
    "div.callout." + (node ? "bad" : "idle"),
    el("p", el("b", node ? "Diverging node " : "Diagnosis"), node && el("code", node)),
    el("p", diagnosis.message),
    diagnosis.hints.map((hint) => el("p.muted", `Hint: ${hint}`)),
  );
}

// An output of a set that didn't run has no type.
const typeOf = (check) => check.dtype && `${check.dtype}, ${check.shape.join("×") || "scalar"}`;
const boundOf = (check) => check.bound ?? "exact";

function miss(check) {
  const { worst, passing_atol: atol, passing_rtol: rtol } = check;
  const size = check.shape.reduce((product, length) => product * length, 1);
  const passing = present([atol != null && `atol=${figure(atol)}`, rtol != null && `rtol=${figure(rtol)}`]);
  const figures = check.problem
    ? [["Problem", check.problem]]
    : [
        ["Differing", `${whole(check.differing ?? 0)} of ${counted(size, "value")}`],
        worst && [
          "Worst",
          [`at [${worst.index.join(", ")}]: got `, el("code", worst.got), ", expected ", el("code", worst.expected)],
        ],
        check.largest_error && [
          "Largest error",
          `${figure(check.largest_error)}, among values up to ${figure(check.magnitude)}`,
        ],
        ["Bound", boundOf(check)],
        passing.length > 0 && ["Would pass with", el("code", passing.join(" or "))],
        check.bound && !passing.length && ["Tolerance", "No rtol or atol would make it pass."],
      ];
  const title = el("h4", "Output ", el("code", check.output), el("span.muted", ` ${present([typeOf(check), check.data_set]).join(" · ")}`));
  return el("div.miss", el("div", title, pairs(figures)), check.histogram && plot(check.histogram));
}

// Bar heights are logarithmic, so that one bad value shows beside a million good ones.
function plot(histogram) {
  const edge = (value) => (value >= 1e6 ? "1M" : value >= 1e3 ? `${value / 1e3}k` : figure(value).replace(/^0/, ""));
  const short = (count) => count.toLocaleString("en-US", { notation: "compact" });
  const tallest = Math.log1p(Math.max(1, ...histogram));
  const isWithin = (index) => data.edges[index] <= 1;
  const bins = histogram.map((count, index) => {
    const upper = data.edges[index];
    const range = upper ? `up to ${figure(upper)}` : `over ${figure(data.edges.at(-1))}`;
    const bar = styled("i", { height: `${(76 * Math.log1p(count)) / tallest}px` });
    return el(
      `div.bin.${isWithin(index) ? "good" : "bad"}${upper === 1 ? ".limit" : ""}`,
      { title: `${counted(count, "error")} ${range} times the tolerance` },
      count > 0 && el("span", short(count)),
      bar,
      upper && el("small", edge(upper)),
    );
  });
  const sum = (within) => histogram.reduce((total, count, i) => total + (isWithin(i) === within ? count : 0), 0);
  const label = `Errors: ${whole(sum(true))} within the tolerance, ${whole(sum(false))} beyond it`;
  return el(
    "figure",
    el("div.plot", { role: "img", "aria-label": label }, bins),
    el("figcaption", "Values by their error, in multiples of the tolerance"),
  );
}

function matches(checks) {
  const cells = (check) => [
    [el("code", check.output), " ", check.vacuous && el("span.tag.warn", "zeros would pass")],
    check.data_set,
    typeOf(check),
    figure(check.largest_error),
    boundOf(check),
  ];
  return table(["Matching output", "Data set", "Type", "#Largest error", "Bound"], checks, cells, 5);
}
