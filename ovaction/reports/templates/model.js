// One model: its row, and the evidence that opens below it.

function modelRow(model, open) {
  const summary = [
    el("span.name", model.name),
    model.node && el("span.tag.bad", `diverges at ${model.diagnosis.op_type || model.diagnosis.node}`),
    model.unchecked && data.ran && el("span.tag.warn", "no value checked"),
    model.changed && el("span.tag.warn", "changed"),
    model.warnings && el("span.tag.warn", counted(model.warnings.length, "warning")),
    model.inputs && el("span.tag", "generated inputs"),
    model.cached && el("span.tag", "reused"),
    el("span.time", duration(model.seconds)),
  ];
  return fold("details.model", summary, () => evidence(model), open);
}

function evidence(model) {
  const checks = model.checks ?? [];
  const missed = checks.filter((check) => !check.passed);
  const matched = checks.filter((check) => check.passed);
  return el(
    "div.evidence",
    model.message && el("p.message", model.message),
    model.standing && el("p.muted", model.standing),
    model.unchecked && el("p.callout.warn", "No value was checked."),
    (model.warnings ?? []).map((warning) => el("p.callout.warn", warning)),
    model.diagnosis && diagnosis(model),
    missed.length > 0 && pagedList("div.misses", missed, miss, 2),
    matched.length > 0 && matches(matched),
    model.inputs && el("p", model.inputs),
    el("p.small.muted", circumstances(model).join(" · ")),
  );
}

function circumstances(model) {
  const stages = Object.entries(model.stages ?? {}).map(([stage, seconds]) => `${stage} ${duration(seconds)}`);
  return present([
    model.code,
    data.ran && `${model.device}, ${model.precision}`,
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

const typeOf = (check) => `${check.dtype}, ${check.shape.join("×") || "scalar"}`;

function boundOf({ bound }) {
  if (!bound) return "exact";
  const limits = present([
    `rtol=${figure(bound.rtol)}`,
    `atol=${figure(bound.atol)}`,
    bound.relative_rms != null && `relative RMS error up to ${figure(bound.relative_rms)}`,
    bound.outliers > 0 && `${whole(bound.outliers)} may miss it`,
  ]);
  return [el("code", limits.join(", ")), " ", el("span.muted", `(${bound.source})`)];
}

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
        check.bound && ["Would pass with", passing.length ? el("code", passing.join(" or ")) : "no tolerance"],
      ];
  const title = el("h4", "Output ", el("code", check.output), el("span.muted", ` ${typeOf(check)} · ${check.data_set}`));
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
    const bar = el("i");
    bar.style.height = `${(76 * Math.log1p(count)) / tallest}px`;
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
  return table(["Matching output", "Data set", "Type", "#Largest error", "Bound"], checks, cells, 10);
}
