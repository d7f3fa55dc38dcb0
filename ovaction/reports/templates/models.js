// The list of models: by verdict, then by cause, with search and filters.

const modelsOf = (groups) => groups.flatMap((group) => group.models);
const allModels = modelsOf(data.sections.flatMap((section) => section.groups));
for (const model of allModels) {
  model.name ??= model.id;
  model.checks = (model.checks ?? []).map(([check, bound]) => Object.assign(check, { bound: data.bounds[bound] }));
}
const modelsByName = new Map(allModels.map((model) => [model.name, model]));
const resultsById = Map.groupBy(allModels, (model) => model.id);

const resultOf = (model) => `${model.device}.${model.precision ?? ""}`;
const placeOf = (model) => ({ model: model.id, result: resultsById.get(model.id).length > 1 ? resultOf(model) : "" });

// A link that names only the model leads to its gravest result.
function modelInAddress() {
  const results = resultsById.get(place.model) ?? resultsById.get(place.model.normalize()) ?? [];
  return results.find((model) => resultOf(model) === place.result) ?? results[0];
}

const listAddress = () => addressOf({ ...place, tab: "", operator: "" });
const chosenTitles = () => place.show.split(",").filter(Boolean);

// The model in the address stays, whatever the filters say.
function narrowed(wanted) {
  const matchesQuery = matcher(place.q);
  const chosen = chosenTitles();
  return data.sections.flatMap((section) => {
    const isChosen = !chosen.length || chosen.includes(section.title);
    const groups = section.groups.flatMap((group) => {
      const headings = comparable(present([section.title, group.title, group.cause]).join("\n"));
      const passesFilters = (model) =>
        isChosen &&
        (!place.device || model.device === place.device) &&
        (!place.warned || model.warnings) &&
        matchesQuery(model, headings);
      const models = group.models.filter((model) => model === wanted || passesFilters(model));
      return models.length ? [{ ...group, models }] : [];
    });
    return groups.length ? [{ ...section, groups }] : [];
  });
}

function modelsPanel() {
  const filter = (changes, box) => goTo({ model: "", result: "", ...changes }, box);
  const search = el("input", {
    type: "search",
    placeholder: "Search names, errors and nodes, or op:Conv",
    "aria-label": "Search models",
    oninput: () => filter({ q: search.value }, search),
  });
  const devices = [...new Set(present(allModels.map((model) => model.device)))].sort();
  const device = el(
    "select",
    { "aria-label": "Device", onchange: () => filter({ device: devices[device.selectedIndex - 1] ?? "" }) },
    ["All devices", ...devices].map((name) => el("option", name)),
  );
  const warned = el("input", { type: "checkbox", onchange: () => filter({ warned: warned.checked ? "1" : "" }) });
  const tiles = data.sections.map(({ title, tone, count }) => {
    const toggle = () => {
      const others = chosenTitles().filter((other) => other !== title);
      filter({ show: (chosenTitles().includes(title) ? others : [...others, title]).join(",") });
    };
    return el(`button.tile.${tone}`, { onclick: toggle }, el("b", whole(count)), " ", title);
  });
  const status = el("span.muted.small", { role: "status" });
  const list = el("div");
  // Opening a row changes the address, and draws nothing.
  list.addEventListener("click", () => (drawn = listAddress()));
  let drawn = null;

  function draw() {
    // A look at another tab leaves the rows as they were.
    if (drawn === listAddress()) return;
    drawn = listAddress();
    if (search.value !== place.q) search.value = place.q;
    device.selectedIndex = devices.indexOf(place.device) + 1;
    warned.checked = Boolean(place.warned);
    tiles.forEach((tile, index) => tile.setAttribute("aria-pressed", chosenTitles().includes(data.sections[index].title)));
    const wanted = modelInAddress();
    const sections = narrowed(wanted);
    const found = modelsOf(sections.flatMap((section) => section.groups)).length;
    status.textContent = `${whole(found)} of ${whole(allModels.length)}`;
    const content = [
      place.model && !wanted && el("p.callout.warn.lead", "This report has no model ", el("code", place.model), "."),
      data.changes && found === allModels.length && changesView(data.changes),
      sections.map((section, index) => sectionView(section, { isFirst: index === 0, found, wanted })),
      !found && el("p.empty", allModels.length ? "No model matches." : "No model was tested."),
    ];
    list.replaceChildren(...present(content));
    const row = list.querySelector(".wanted");
    row?.scrollIntoView();
    row?.firstChild.focus({ preventScroll: true });
  }

  const toolbar = el(
    "div.toolbar",
    el("div.search", search, el("kbd", { "aria-hidden": "true" }, "/")),
    devices.length > 1 && device,
    allModels.some((model) => model.warnings) && el("label", warned, " With warnings"),
    status,
  );
  const keys = el("p.keys.muted.small", "Keys: / to search, Esc to leave the search, j and k to move, Enter to open.");
  const content = [el("div.tiles", { role: "group", "aria-label": "Filter by verdict" }, tiles), toolbar, keys, list];
  return { content, search, draw };
}

// The item that is wanted goes first where it wouldn't be on the first page.
function within(page, items, wanted) {
  return items.indexOf(wanted) < page ? items : [wanted, ...items.filter((item) => item !== wanted)];
}

// A few grave faults start open, and so does whatever a search has narrowed down to a few. Many get an overview.
function sectionView({ title, tone, count, groups, overview, stages }, { isFirst, found, wanted }) {
  const shown = modelsOf(groups).length;
  const hasOverview = Boolean(overview) && shown === count;
  const grave = tone === "bad";
  const wantedGroup = groups.find((group) => group.models.includes(wanted));
  const draw = (group) => {
    const leads = isFirst && group === groups[0] && !hasOverview;
    const startsOpen = (model) => (wanted ? model === wanted : found === 1 || (grave && leads && model === group.models[0]));
    const row = (model) => modelRow(model, startsOpen(model), model === wanted);
    const page = group.title ? 8 : 20;
    const rows = () => pagedList("div.rows", within(page, group.models, wanted), row, page);
    if (!group.title) return el("div.card", rows());
    const summary = [
      el("span.what", el("b", group.title), " ", el("span.cause", group.cause)),
      el("span.tag", group.code),
      el(`span.count.${tone}`, whole(group.models.length)),
    ];
    const open = group === wantedGroup || leads || found <= 10 || (grave && groups.length <= 5);
    return fold("details.card.group", summary, rows, open);
  };
  return el(
    "section",
    el(`h2.${tone}`, title, " ", el("span.muted", whole(shown))),
    hasOverview && overviewOf(title, tone, stages),
    pagedList("div.rows", within(15, groups, wantedGroup), draw, 15),
  );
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
  return el("div.card.overview", table(["Stops at", "Reason", "#Models", "", "#Causes"], entries, cells, 20));
}
