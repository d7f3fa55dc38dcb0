// One model: its line, and the evidence that opens below it.

const MAX_DRIFT_PLOTS = 4;

function modelRow(model, open, isWanted) {
  const [tone, label, text] = model.line ?? ["idle"];
  const summary = el(
    "span.what",
    el("span.name", model.name),
    model.tags?.map(([tagTone, words]) => el(`span.tag.${tagTone}`, words)),
    label && el("span.line", el(`b.toned.${tone}`, `${label}:`), " ", text),
  );
  function beforeToggle(opens) {
    if (opens) notePlace(placeOf(model));
    else if (modelAt(place) === model) notePlace({ model: "", result: "" });
  }
  const selector = isWanted ? "details.model.wanted" : "details.model";
  model.row = fold(`model ${model.name}`, selector, summary, () => evidence(model, tone), open, beforeToggle);
  return model.row;
}

// What closed the gate comes first. The sentences are in that order already.
function evidence(model, tone) {
  const key = model.name;
  const missed = model.checks.filter((check) => !check.passed);
  const judgesAnswers = present([model.quality, model.agreement]).some(({ leads }) => leads);
  const qualityLeads = tone !== "bad" || (judgesAnswers && !missed.length);
  const drift = driftView(model, tone);
  const acceptsOneOfMany = model.rules && data.acceptance.rules.length > model.rules.length;
  const quality = (model.quality || model.agreement) && [
    model.quality && qualityView(key, model.quality),
    model.agreement && agreementView(key, model.agreement),
  ];
  const misses = missed.length > 0 && pagedList(`misses ${key}`, "div.misses", missed, miss, 2);
  const topics = (model.topics ?? []).map((topic, index) => [index > 0 && " and ", el("code", topic)]);
  return el(
    "div.evidence",
    model.weakened?.map((line) => el("p.callout.warn", line)),
    qualityLeads && quality,
    model.evidence && el("ul.sentences", model.evidence.map(sentence)),
    model.advice && el("p.callout.advice", model.advice),
    misses,
    !qualityLeads && quality,
    model.continuations && continuationsView(model.continuations),
    model.timing && el("div.panel.costs", costsPlot(model.timing)),
    !quality && drift,
    model.explain && [el("p", model.purpose), pasteable(model.explain, "command")],
    el(
      "div",
      quality && drift && fold(`drift ${key}`, "details.part", "Drift", () => drift, false),
      longLists(model),
      ownChecks(model),
      acceptsOneOfMany && acceptView(key, "Accept this one, if intended", model.rules),
    ),
    el(
      "div.foot",
      el("div.small.muted", el("p", circumstances(model).join(" · ")), topics.length > 0 && el("p", `${data.help} `, topics, ".")),
      copyButton("Copy link", () => addressOf({ ...NOWHERE, ...placeOf(model) })),
    ),
  );
}

function sentence(detail) {
  if (typeof detail === "string") return el("li", detail);
  return el("li.block", pasteable(detail.text, { toml: "rule", sh: "command", text: "text" }[detail.language]));
}

// A plot of one figure would only repeat the sentence.
function driftView({ outputs = [], trace, maxDrift }, tone) {
  const onSeveralSets = outputs.filter(({ by_set = {}, problem }) => Object.keys(by_set).length > (problem ? 0 : 1));
  const plots = present([
    onSeveralSets.slice(0, MAX_DRIFT_PLOTS).map((output) => driftBySet(output, maxDrift)),
    trace?.tensors.length > 1 && driftAlongGraph(trace),
  ]);
  return plots.length > 0 && el(`div.panel.beside.drift.${tone === "bad" ? tone : "idle"}`, plots);
}

// The sentences give only the first few of these.
function longLists({ name, findings, sideFiles }) {
  const lists = { findings, "differences in side files": sideFiles?.map(({ file, what }) => `${file}: ${what}`) };
  return Object.entries(lists).map(([noun, lines]) => {
    const list = () => pagedList(`${noun} ${name}`, "ul.sentences", lines, sentence, 50);
    return lines && fold(`${noun} ${name}`, "details.part", `All ${whole(lines.length)} ${noun}`, list, false);
  });
}

function ownChecks({ name, checks, inputs, line }) {
  const matched = checks.filter((check) => check.passed);
  if (!matched.length && !inputs) return null;
  const cells = (check) => [
    [el("code", check.output), " ", check.vacuous && el("span.tag.warn", "zeros would pass")],
    check.data_set,
    typeOf(check),
    figure(check.largest_error),
    boundOf(check),
  ];
  const headings = ["Matching output", "Data set", "Type", "#Largest error", "Bound"];
  const content = () => [
    matched.length > 0 && el("div.checks", table(`checks ${name}`, headings, matched, cells, 5)),
    inputs?.map((words) => el("p.muted", words)),
  ];
  const title = matched.length ? `Its own checks that pass (${whole(matched.length)})` : "Its generated inputs";
  return fold(`checks ${name}`, "details.part", title, content, !line);
}

function circumstances(model) {
  const stages = Object.entries(model.stages ?? {}).map(([stage, seconds]) => `${stage} ${duration(seconds)}`);
  return present([
    model.code,
    data.ran && present([model.device, model.precision]).join(", "),
    model.confirmed && "confirmed in a second process",
    model.cached && "reused from the cache",
    stages.join(", "),
    model.memory && `peak memory ${whole(Math.round(model.memory / 2 ** 20))} MiB`,
    model.file,
  ]);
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
  return el("div.panel.beside.miss", el("div", title, pairs(figures)), check.histogram && errorsPlot(check));
}
