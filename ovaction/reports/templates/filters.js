// The Models tab: its search and filters, and what they hide.

const NO_FILTERS = { show: "", device: "", warned: "" };
const WEAKENED = "With a weakened check"; // its tile chooses models of any section
const listAddress = () => addressOf({ ...place, tab: "", operator: "" });
const chosenTitles = () => place.show.split(",").filter(Boolean);

// `hidden` counts those that the search finds and a filter hides. The model in the address stays, whatever they say.
function narrowed(wanted) {
  const matchesQuery = matcher(place.q);
  const chosen = chosenTitles();
  let hidden = 0;
  const sections = data.sections.flatMap((section) => {
    const isChosen = (model) =>
      !chosen.length || chosen.includes(section.home.title) || (model.weakened && chosen.includes(WEAKENED));
    const passes = (model) => isChosen(model) && (!place.device || model.device === place.device) && (!place.warned || model.warned);
    const groups = section.groups.flatMap((group) => {
      const headings = comparable(present([section.home.title, group.title, group.cause]).join("\n"));
      const matching = group.models.filter((model) => model === wanted || matchesQuery(model, headings));
      const models = matching.filter((model) => model === wanted || passes(model));
      hidden += matching.length - models.length;
      return models.length ? [{ ...group, models }] : [];
    });
    return groups.length ? [{ ...section, groups }] : [];
  });
  return { sections, hidden };
}

function hiddenView(hidden) {
  const filters = present([chosenTitles(), place.device, place.warned && "With warnings"]).map((name) => `“${name}”`);
  const what = counted(hidden, place.q ? "matching model" : "model");
  const button = el("button.choice", { onclick: () => goTo(NO_FILTERS) }, hidden === 1 ? "Show it" : "Show them");
  return el("p.callout.warn.lead.hidden-by", `Showing only ${filters.join(", ")} hides ${what}. `, button);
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
  const weakened = { home: { title: WEAKENED, tone: "warn" }, count: allModels.filter((model) => model.weakened).length };
  const choices = [...data.sections, weakened].filter(({ count }) => count > 0);
  const tiles = choices.map(({ home: { title, tone }, count }) => {
    const toggle = () => {
      const others = chosenTitles().filter((other) => other !== title);
      filter({ show: (chosenTitles().includes(title) ? others : [...others, title]).join(",") });
    };
    return el(`button.tile.${tone}`, { onclick: toggle }, el("b", whole(count)), " ", title);
  });
  const status = el("span.muted.small", { role: "status" });
  const list = el("div.list");
  // Opening a row changes the address, and draws nothing.
  list.addEventListener("click", () => (drawn = listAddress()));
  let drawn = null;

  // `left` is the place that Back or Forward has left.
  function draw(afresh, left) {
    // A look at another tab leaves the rows as they were.
    if (drawn === listAddress() && !afresh) return;
    drawn = listAddress();
    if (search.value !== place.q) search.value = place.q;
    device.selectedIndex = devices.indexOf(place.device) + 1;
    warned.checked = Boolean(place.warned);
    tiles.forEach((tile, index) => tile.setAttribute("aria-pressed", chosenTitles().includes(choices[index].home.title)));
    const wanted = modelAt(place);
    const reopens = wanted && !(wanted.row?.isConnected && wanted.row.open);
    const { sections, hidden } = narrowed(wanted);
    const found = modelsOf(sections.flatMap((section) => section.groups)).length;
    const isFiltered = Boolean(place.q || place.show || place.device || place.warned);
    status.textContent = isFiltered ? `${whole(found)} of ${whole(allModels.length)}` : "";
    const content = [
      place.model && !wanted && el("p.callout.warn.lead", "This report has no model ", el("code", place.model), "."),
      hidden > 0 && hiddenView(hidden),
      !found && !hidden && el("p.empty", allModels.length ? "No model matches." : "No model was tested."),
      listView(sections, wanted, isFiltered),
    ];
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren(...present(content));
    const leftRow = left && modelAt(left)?.row;
    const row = list.querySelector(".wanted");
    if (leftRow?.isConnected && !leftRow.open && !reopens) return leftRow.firstChild.focus();
    row?.scrollIntoView();
    if (row) row.firstChild.focus({ preventScroll: true });
    else if (hadFocus) list.querySelector(":is(.group, .model) > summary")?.focus();
  }

  const controls = el(
    "div.controls",
    el("div.tiles", { role: "group", "aria-label": "Filter by verdict" }, tiles),
    el("div.search", search, el("kbd", { "aria-hidden": "true" }, "/")),
    devices.length > 1 && device,
    allModels.some((model) => model.warned) && el("label", warned, " With warnings"),
    status,
  );
  const keys = el("p.keys.muted.small", "Keys: / to search, Esc to leave the search, j and k to move, Enter to open.");
  return { content: allModels.length > 1 ? [controls, list, keys] : list, search, draw };
}
