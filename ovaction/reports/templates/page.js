// The page: notices, tabs, the theme and the keys.

function notice({ title, tone, items }) {
  const name = (text) => el("div", el("code", text));
  const draw = ({ kind, names, text }) =>
    names.length === 1 && !kind
      ? el("li", el("code", names[0]), text && `: ${text}`)
      : el("li", kind && [el("b", kind), text && ": "], text, pagedList("div", names, name, 3));
  const summary = [el("b", title), el(`span.count.${tone}`, whole(items.length))];
  return fold(`details.card.notice.${tone}`, summary, () => pagedList("ul", items, draw, 5), true);
}

function runPanel() {
  return [
    el("p.lead", data.tally),
    data.command && [el("h2.idle", "Repeat this run"), el("pre.card.command", data.command)],
    el("h2.idle", "Environment"),
    el("div.card.facts", pairs(Object.entries(data.facts))),
  ];
}

function tabs(contents) {
  const entries = Object.entries(contents).map(([title, content], index) => ({
    tab: el("button", { role: "tab", id: `tab${index}`, "aria-controls": `panel${index}`, onclick: () => show(index) }, title),
    panel: el("div", { role: "tabpanel", id: `panel${index}`, "aria-labelledby": `tab${index}` }, content),
  }));
  function show(chosen) {
    entries.forEach(({ tab, panel }, index) => {
      tab.setAttribute("aria-selected", index === chosen);
      tab.tabIndex = index === chosen ? 0 : -1;
      panel.hidden = index !== chosen;
    });
  }
  function step(event) {
    const by = { ArrowRight: 1, ArrowLeft: entries.length - 1 }[event.key];
    if (!by) return;
    const next = (entries.findIndex(({ tab }) => tab === event.target) + by) % entries.length;
    show(next);
    entries[next].tab.focus();
  }
  show(0);
  const list = el("div.tabs", { role: "tablist", onkeydown: step }, entries.map(({ tab }) => tab));
  return { content: [list, entries.map(({ panel }) => panel)], show };
}

function offerThemes() {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const other = () => ((root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const label = () => (button.textContent = other() === "dark" ? "Dark theme" : "Light theme");
  button.addEventListener("click", () => {
    root.dataset.theme = other();
    label();
  });
  system.addEventListener("change", label);
  label();
  button.hidden = false;
}

// "/" goes to the search; j and k go through the rows, which Enter opens.
function listenToKeys(focusSearch) {
  document.addEventListener("keydown", (event) => {
    if (event.target.matches("input[type=search], select") || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") {
      event.preventDefault();
      focusSearch();
    } else if (event.key === "j" || event.key === "k") {
      const isShown = (row) => !row.parentElement.parentElement.closest("[hidden], details:not([open])");
      const rows = [...document.querySelectorAll("[role=tabpanel] summary")].filter(isShown);
      rows[rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
    }
  });
}

function start() {
  const models = modelsPanel();
  const focusSearch = () => {
    views.show(0);
    models.search.focus();
  };
  const showModels = (query) => {
    models.find(query);
    focusSearch();
  };
  const views = tabs({ Models: models.content, Operators: operatorsPanel(showModels), Run: runPanel() });
  const shares = data.sections.length > 0 && stackedBar(data.sections.map(({ tone, count }) => [tone, count]));
  document.querySelector("main").replaceChildren(...present([shares, data.notices.map(notice), views.content]));
  const { OpenVINO, Device, Precision, Time } = data.facts;
  const context = present([OpenVINO && `OpenVINO ${OpenVINO}`, Device, Precision, Time]);
  document.getElementById("context").textContent = context.join(" · ");
  offerThemes();
  listenToKeys(focusSearch);
}

start();
