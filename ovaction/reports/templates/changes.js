// What changed: the table of all changed models, and one model's change with its plots.

function changesView({ title, tone, names, table: { columns, rows }, acceptance }) {
  const cells = (index) => {
    const model = modelsByName.get(names[index]);
    const open = () => {
      goTo({ ...NOWHERE, ...placeOf(model) });
      document.querySelector(".model[open]")?.scrollIntoView({ block: "nearest" });
    };
    const link = el("button.link", { onclick: open }, names[index]);
    return [link, ...rows[index].map(({ text, grave }) => (grave && text ? el("b.grave", text) : text))];
  };
  return el(
    "section",
    el(`h2.${tone}`, title, " ", el("span.muted", whole(names.length))),
    el("div.card.changes", table(["Model", ...columns], [...names.keys()], cells, 10)),
    acceptance && acceptanceView(acceptance),
  );
}

function acceptanceView({ command, rules, config }) {
  const summary = el("b", `Accept ${rules.length === 1 ? "this change" : `these ${whole(rules.length)} changes`}`);
  const content = () =>
    el(
      "div.evidence",
      el("p", "Run this, with the run's output folder and your own reason:"),
      pasteable(command, "command"),
      el("p", `Or add to ${config}:`),
      pasteable(rules.join("\n\n"), "rules"),
    );
  return fold("details.card", summary, content, false);
}

function changeView({ notable, tone, lines, outputs, graph, maxDrift, rules }) {
  if (!notable) return lines.map((line) => el("p", line));
  const plots = present([
    outputs.filter((output) => output.by_set).slice(0, 4).map((output) => driftBySet(output, maxDrift)),
    graph?.tensors && driftAlongGraph(graph),
  ]);
  return [
    lines.length > 0 && el(`div.callout.${tone}`, el("b", "What changed"), lines.map((line) => el("p", line))),
    plots.length > 0 && el(`div.miss.${tone}`, plots),
    rules.map((rule) => [el("p", `If this is intended, add to ${data.changes.acceptance.config}:`), pasteable(rule, "rule")]),
  ];
}

const percent = (share) => `${Number((100 * share).toPrecision(2)).toLocaleString("en-US", { maximumFractionDigits: 4 })}%`;
const driftInWords = (drift) => (drift > 0 && drift < 1e-4 ? "under 0.01%" : percent(drift));

// Along the graph the scale is logarithmic, from about the rounding of f32 to a drift of 100%, or the largest if that is more.
const LEAST_DRIFT = 1e-7;
function driftScale(drifts) {
  const span = Math.log(Math.max(1, ...drifts) / LEAST_DRIFT);
  return (drift) => `${(100 * Math.log(Math.max(drift, LEAST_DRIFT) / LEAST_DRIFT)) / span}%`;
}

function driftBySet({ output, by_set }, maxDrift) {
  const largest = Math.max(LEAST_DRIFT, maxDrift ?? 0, ...Object.values(by_set));
  const scale = (drift) => `${(100 * drift) / largest}%`;
  const bars = Object.entries(by_set).map(([set, drift]) => [
    el("span", set),
    el("div.track", styled("i", { width: scale(drift) }), maxDrift > 0 && styled("u", { left: scale(maxDrift) })),
    el("span.number", driftInWords(drift)),
  ]);
  const limit = maxDrift > 0 && `; the dashes are max-drift, ${percent(maxDrift)}`;
  return el("figure", el("div.bars", bars), el("figcaption", "Drift of ", el("code", output), " on each set of inputs", limit));
}

function driftAlongGraph({ tensors, first_moved, traced_set }) {
  const scale = driftScale(tensors.map((tensor) => tensor.drift));
  const last = tensors.at(-1).position;
  const stems = tensors.map(({ name, operator, position, drift }) => {
    const stem = styled(name === first_moved ? "i.first" : "i", { left: `${(100 * (position - 0.5)) / last}%`, height: scale(drift) });
    stem.title = printable(`${name} (${operator}): ${driftInWords(drift)}`);
    return stem;
  });
  const lines = [1e-6, 1e-4, 1e-2, 1].map((drift) => styled("small", { bottom: scale(drift) }, percent(drift)));
  const label = `Drift of ${counted(tensors.length, "tensor")} along the graph`;
  return el(
    "figure",
    el("div.trace", { role: "img", "aria-label": label }, lines, stems),
    el(
      "figcaption",
      `Drift of tensors from input to output${traced_set ? `, on ${traced_set}` : ""}. `,
      first_moved && ["The first that moves is ", el("code", first_moved), "."],
    ),
  );
}
