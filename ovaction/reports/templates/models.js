// The list of models: by verdict, then by cause, with search and filters.

const modelsOf = (groups) => groups.flatMap((group) => group.models);
const operatorName = (domain, type) => (domain === "ai.onnx" ? type : `${domain}::${type}`);
const operatorNames = data.operators.map(([domain, type]) => operatorName(domain, type).toLowerCase());

function searchText(model) {
  const parts = [model.name, model.code, model.message, model.standing, model.node, model.warnings];
  return (model.text ??= present(parts).join("\n").toLowerCase());
}

// Every word must be found. "op:NAME" asks for models that use that operator.
function matcher(query) {
  const tests = (query.toLowerCase().match(/op:"[^"]*"|\S+/g) ?? []).map((word) => {
    if (!word.startsWith("op:")) return (model, cause) => cause.includes(word) || searchText(model).includes(word);
    const name = word.slice(3).replace(/^"(.*)"$/, "$1");
    return (model) => model.operators?.some((index) => operatorNames[index] === name);
  });
  return (model, cause) => tests.every((test) => test(model, cause));
}

function modelsPanel() {
  const all = modelsOf(data.sections.flatMap((section) => section.groups));
  const devices = [...new Set(all.map((model) => model.device))].sort();
  const chosen = new Set();

  const hint = "Search names, errors and nodes, or op:Conv";
  const search = el("input", { type: "search", placeholder: hint, "aria-label": "Search models", oninput: draw });
  const options = devices.map((name) => el("option", name));
  const device = el("select", { "aria-label": "Device", onchange: draw }, el("option", "All devices"), options);
  const warned = el("input", { type: "checkbox", onchange: draw });
  const status = el("span.muted.small", { role: "status" });
  const list = el("div");
  const tiles = data.sections.map((section) => {
    const toggle = () => {
      if (!chosen.delete(section)) chosen.add(section);
      draw();
    };
    return el(`button.tile.${section.tone}`, { onclick: toggle }, el("b", whole(section.count)), " ", section.title);
  });

  function draw() {
    const matchesQuery = matcher(search.value);
    const onDevice = devices[device.selectedIndex - 1];
    const narrow = (group) => {
      const cause = `${group.title ?? ""}\n${group.cause ?? ""}`.toLowerCase();
      const wanted = (model) =>
        (!onDevice || model.device === onDevice) && (!warned.checked || model.warnings) && matchesQuery(model, cause);
      return { ...group, models: group.models.filter(wanted) };
    };
    const sections = data.sections
      .filter((section) => !chosen.size || chosen.has(section))
      .map((section) => ({ ...section, groups: section.groups.map(narrow).filter((group) => group.models.length) }))
      .filter((section) => section.groups.length);
    const found = modelsOf(sections.flatMap((section) => section.groups)).length;
    tiles.forEach((tile, index) => tile.setAttribute("aria-pressed", chosen.has(data.sections[index])));
    status.textContent = `${whole(found)} of ${whole(all.length)}`;
    const drawn = sections.map((section, index) => sectionView(section, index === 0, found));
    list.replaceChildren(...(found ? drawn : [el("p.empty", all.length ? "No model matches." : "No model was tested.")]));
  }

  function find(query) {
    search.value = query;
    device.selectedIndex = 0;
    warned.checked = false;
    chosen.clear();
    draw();
  }

  draw();
  const toolbar = el(
    "div.toolbar",
    el("div.search", search, el("kbd", { "aria-hidden": "true" }, "/")),
    devices.length > 1 && device,
    all.some((model) => model.warnings) && el("label", warned, " With warnings"),
    status,
  );
  return { content: [el("div.tiles", { role: "group", "aria-label": "Filter by verdict" }, tiles), toolbar, list], search, find };
}

// The gravest faults start open, and so does whatever a search has narrowed down to a few.
function sectionView({ title, tone, groups }, isFirst, found) {
  const grave = tone === "bad";
  const draw = (group) => {
    const leads = group === groups[0] && isFirst;
    const row = (model) => modelRow(model, found === 1 || (grave && leads && model === group.models[0]));
    const rows = () => pagedList("div", group.models, row, group.title ? 8 : 20);
    if (!group.title) return el("div.card", rows());
    const summary = [
      el("span.what", el("b", group.title), " ", el("span.cause", group.cause)),
      el("span.tag", group.code),
      el(`span.count.${tone}`, whole(group.models.length)),
    ];
    return fold("details.card.group", summary, rows, leads || found <= 10 || (grave && groups.length <= 5));
  };
  const heading = el(`h2.${tone}`, title, " ", el("span.muted", whole(modelsOf(groups).length)));
  return el("section", heading, pagedList("div", groups, draw, 15));
}
