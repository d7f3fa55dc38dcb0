// Operator coverage.

function operatorsPanel(showModels) {
  const { coverage, unsupported, untested } = data;
  const byName = (a, b) => a.domain.localeCompare(b.domain) || a.op_type.localeCompare(b.op_type);
  const operators = coverage.flatMap(({ where, totals, operators }) => {
    const keyOf = ({ domain, op_type }) => JSON.stringify([domain, op_type]);
    const opsets = Map.groupBy(operators, keyOf);
    return totals.map((total) => ({ ...total, where, opsets: opsets.get(keyOf(total)) ?? [] }));
  });
  const isSplit = coverage.length > 1;
  if (isSplit) operators.sort(byName);
  if (!operators.length) return el("p.empty", "No operator was recorded in this run.");

  const leadsTo = (entry, words) => el("button.link", { onclick: () => showModels(operatorQuery(entry)), title: "Show its models" }, words);
  const link = ({ domain, op_type }) => leadsTo({ domain, op_type }, operatorName(domain, op_type));
  const opset = (entry, index, all) => {
    const models = data.ran && entry.passed < entry.models ? `${whole(entry.passed)} of ${whole(entry.models)} match` : whole(entry.models);
    return [index > 0 && ", ", el("span.opset", leadsTo(entry, entry.opset), all.length > 1 && el("span.muted", ` (${models})`))];
  };
  const share = (entry) => {
    const parts = { good: entry.passed, warn: entry.imported - entry.passed, bad: entry.models - entry.imported };
    return stackedBar(Object.entries(parts));
  };
  const outcome = (entry) => (data.ran ? [whole(entry.imported), whole(entry.passed), share(entry)] : []);
  const outcomes = data.ran ? ["#Import", "#Values match", "Match · only import · neither"] : [];
  const headings = ["Operator", "Opsets (models)", ...(isSplit ? ["Where"] : []), "#Models", ...outcomes];

  const used = el("div.card");
  const oninput = () => goTo({ operator: filter.value }, filter);
  const filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter operators", oninput });
  let drawn = null;
  function draw() {
    if (drawn === place.operator) return;
    drawn = place.operator;
    if (filter.value !== drawn) filter.value = drawn;
    const word = comparable(drawn.trim());
    const shown = operators.filter((entry) => comparable(`${entry.domain}::${entry.op_type}`).includes(word));
    const cells = (entry) => [link(entry), entry.opsets.map(opset), ...(isSplit ? [entry.where] : []), whole(entry.models), ...outcome(entry)];
    used.replaceChildren(...table("operators", headings, shown, cells, 30));
  }
  followers.push(draw);

  const blocker = (entry) => [link(entry), whole(entry.unblocks), whole(entry.models)];
  return [
    coverage.map(({ where, brief }) => brief && el("p.lead", `${present([brief, where && `(${where})`]).join(" ")}.`)),
    unsupported.length > 0 && [
      el("h2.bad", "Unsupported"),
      el("div.card", table("unsupported", ["Operator", "#Models it alone would unblock", "#Models it blocks"], unsupported, blocker, 10)),
    ],
    el("div.apart", el("h2.good", "In use"), filter),
    used,
    untested.length > 0 && [
      el("h2.idle", "Standard operators that no model uses ", el("span.muted", whole(untested.length))),
      el("div.card.cloud", untested.map((name) => [el("code", name), " "])),
    ],
  ];
}

// Decoration only: the same figures always stand beside it.
function stackedBar(parts) {
  const pieces = parts.filter(([, count]) => count > 0).map(([tone, count]) => styled(`i.${tone}`, { flexGrow: count }));
  return el("div.stack", { "aria-hidden": "true" }, pieces);
}
