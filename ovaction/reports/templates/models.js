// The list of models: by verdict, then by cause, with the run's notices below those that close the gate.

const modelsOf = (groups) => groups.flatMap((group) => group.models);
const allModels = modelsOf(data.sections.flatMap((section) => section.groups));
for (const section of data.sections) section.count = modelsOf(section.groups).length;
for (const model of allModels) {
  model.name ??= model.id;
  model.checks = (model.checks ?? []).map(([check, bound]) => Object.assign(check, { bound: data.bounds[bound] }));
}
const resultsById = Map.groupBy(allModels, (model) => model.id);

const resultOf = (model) => `${model.device}.${model.precision ?? ""}`;
const placeOf = (model) => ({ model: model.id, result: resultsById.get(model.id).length > 1 ? resultOf(model) : "" });

// A link that names only the model leads to its gravest result.
function modelAt({ model: id, result }) {
  const results = resultsById.get(id) ?? resultsById.get(id.normalize()) ?? [];
  return results.find((model) => resultOf(model) === result) ?? results[0];
}

const isInView = ({ home }) => home.rank === "grave" || home.rank === "news";

// `sections` hold only the models that were found. `wanted` is the one in the address.
function listView(sections, wanted, isFiltered) {
  const found = modelsOf(sections.flatMap((section) => section.groups));
  const news = modelsOf(sections.filter(isInView).flatMap((section) => section.groups));
  const [only] = [news, found].find((models) => models.length === 1) ?? [];
  const draw = (section) => {
    const isAskedFor = isFiltered || modelsOf(section.groups).includes(wanted);
    if (section.home.rank === "hidden" && !isAskedFor) return null;
    return sectionView(section, isAskedFor || isInView(section) || !news.length, { found: found.length, only, wanted });
  };
  const grave = sections.filter(({ home }) => home.rank === "grave");
  const [warnings, notes] = ["warn", "idle"].map((tone) => data.notices.filter((one) => one.tone === tone).map(notice));
  return [
    grave.map(draw),
    found.some((model) => model.rules) && acceptAllView(data.acceptance, found),
    warnings,
    sections.filter((section) => !grave.includes(section)).map(draw),
    notes,
  ];
}

// The item that is wanted goes first where it wouldn't be on the first page.
function within(page, items, wanted) {
  return items.indexOf(wanted) < page ? items : [wanted, ...items.filter((item) => item !== wanted)];
}

// No model that closes the gate is left for a later page. Many failures are folded by cause, under an overview.
function sectionView({ home: { title, tone, rank }, count, groups, stages }, open, { found, only, wanted }) {
  const shown = modelsOf(groups).length;
  const page = rank === "grave" ? Infinity : 20;
  const wantedGroup = groups.find((group) => group.models.includes(wanted));
  const row = (model) => modelRow(model, model === wanted || model === only, model === wanted);
  const draw = (group) => {
    const key = JSON.stringify([title, group.title, group.code, group.cause]);
    const rows = () => pagedList(key, "div.rows", within(page, group.models, wanted), row, page);
    if (!group.title) return el("div.card", rows());
    const summary = [
      el("span.what", el("b", group.title), " ", el("span.cause", group.cause)),
      group.code && el("span.tag", group.code),
      el(`span.count.${tone}`, whole(group.models.length)),
    ];
    const startsOpen = group === wantedGroup || found <= 10 || (groups.length <= 5 && Math.min(shown, page) <= data.manyRows);
    return fold(key, "details.card.group", summary, rows, startsOpen);
  };
  const content = () => [
    stages && shown === count && overviewOf(title, tone, stages),
    pagedList(title, "div.rows", within(page, groups, wantedGroup), draw, page),
  ];
  return fold(title, "details.section", el(`h2.${tone}`, title, " ", el("span.muted", whole(shown))), content, open);
}

function overviewOf(title, tone, stages) {
  const entries = stages.flatMap(({ stage, models, reasons }) =>
    reasons.map((entry, index) => ({ ...entry, stage, atStage: index === 0 && models })),
  );
  const most = Math.max(...entries.map((entry) => entry.models));
  const cells = ({ stage, atStage, reason, title: words, models, causes }) => {
    const query = present([reason && `reason:${reason}`, `stage:${stage}`]).join(" ");
    return [
      atStage && [el("b", stage), " ", el("span.muted", whole(atStage))],
      el("button.choice", { onclick: () => goTo({ ...NOWHERE, show: title, q: query }) }, words),
      whole(models),
      el(`div.track.${tone}`, styled("i", { width: `${(100 * models) / most}%` })),
      whole(causes),
    ];
  };
  return el("div.card.overview", table(`overview ${title}`, ["Stops at", "Reason", "#Models", "", "#Causes"], entries, cells, 20));
}

// A name that is a model's leads to its row.
function nameView(name) {
  const onclick = () => goTo({ tab: "", model: name, result: "" });
  return el("div", resultsById.has(name) ? el("button.link", { onclick }, name) : el("code", name));
}

// A search hides no notice, but what it finds comes first: a model that was removed has no row.
function notice({ title, tone, items }) {
  const matches = matcher(place.q);
  const foundFirst = (list, isFound) => [...list.filter(isFound), ...list.filter((one) => !isFound(one))];
  const finds = ({ label, text }) => (name) => matches({ text: comparable([name, label, text].join("\n")) }, "");
  const sorted = foundFirst(items, (item) => ["", ...item.names].some(finds(item)));
  const draw = (item, index) => {
    const names = pagedList(`${title} ${index}`, "div", foundFirst(item.names, finds(item)), nameView, 3);
    return el("li", item.label && el("b", `${item.label}: `), item.text, names);
  };
  const summary = [el("b.what", title), el(`span.count.${tone}`, whole(items.length))];
  return fold(`notice ${title}`, `details.card.notice.${tone}`, summary, () => pagedList(`notice ${title}`, "ul", sorted, draw, 5), true);
}
