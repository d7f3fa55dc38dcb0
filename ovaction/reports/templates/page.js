// The page: tabs, the theme and the keys.

function runPanel() {
  return [
    data.tally && el("p.lead", data.tally),
    data.commands.length > 0 && el("h2.idle", data.commands.length > 1 ? "Repeat each part of this run" : "Repeat this run"),
    data.commands.map((command) => pasteable(command, "command")),
    el("h2.idle", "Environment"),
    el("div.card.facts", pairs(Object.entries(data.facts))),
  ];
}

// The first tab has no name in the address.
function tabs(contents) {
  const entries = Object.entries(contents).map(([title, content], index) => {
    const name = index === 0 ? "" : title.toLowerCase();
    const attributes = { role: "tab", id: `tab${index}`, "aria-controls": `panel${index}` };
    return {
      name,
      tab: el("button", { ...attributes, onclick: () => goTo({ tab: name }) }, title),
      panel: el("div", { role: "tabpanel", id: `panel${index}`, "aria-labelledby": `tab${index}` }, content),
    };
  });
  followers.push(() => {
    const chosen = entries.find(({ name }) => name === place.tab) ?? entries[0];
    for (const entry of entries) {
      entry.tab.setAttribute("aria-selected", entry === chosen);
      entry.tab.tabIndex = entry === chosen ? 0 : -1;
      entry.panel.hidden = entry !== chosen;
    }
  });
  function step(event) {
    const by = { ArrowRight: 1, ArrowLeft: entries.length - 1 }[event.key];
    if (!by) return;
    const next = entries[(entries.findIndex(({ tab }) => tab === event.target) + by) % entries.length];
    goTo({ tab: next.name });
    next.tab.focus();
  }
  const list = el("div.tabs", { role: "tablist", onkeydown: step }, entries.map(({ tab }) => tab));
  return [list, entries.map(({ panel }) => panel)];
}

// A sandboxed page, as some CI servers serve it, has no storage: its theme lasts until it is left.
function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("ovaction-theme", theme);
    return localStorage.getItem("ovaction-theme");
  } catch {
    return theme;
  }
}

function offerThemes() {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const other = () => ((root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  function apply(theme) {
    if (theme) root.dataset.theme = theme;
    button.textContent = other() === "dark" ? "Dark theme" : "Light theme";
  }
  button.addEventListener("click", () => apply(storedTheme(other())));
  system.addEventListener("change", () => apply());
  apply(storedTheme());
  button.hidden = false;
}

// Goes to the next or the previous row. Past the last one drawn of a list, it draws more.
function moveFocus(forwards) {
  const stops = document.querySelectorAll(`:is(.model, .group, .section:not([open])) > summary${forwards ? ", .rows + .more" : ""}`);
  const shown = [...stops].filter((stop) => stop.checkVisibility());
  const side = forwards ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = shown.filter((stop) => document.activeElement.compareDocumentPosition(stop) & side);
  const next = beyond.at(forwards ? 0 : -1);
  if (next?.matches(".more")) next.click();
  else next?.focus();
}

function listenToKeys(focusSearch) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.matches("select, [type=text]")) return;
    const inBox = { Escape: () => event.target.blur(), Enter: () => moveFocus(true), ArrowDown: () => moveFocus(true) };
    const elsewhere = { "/": focusSearch, j: () => moveFocus(true), k: () => moveFocus(false) };
    const act = (event.target.matches("input[type=search]") ? inBox : elsewhere)[event.key];
    if (!act) return;
    event.preventDefault();
    act();
  });
}

function start() {
  const models = modelsPanel();
  const focusSearch = () => {
    if (place.tab) goTo({ tab: "" });
    models.search.focus();
  };
  const showModels = (query) => {
    goTo({ ...NOWHERE, q: query });
    models.search.focus();
  };
  const views = tabs({ Models: models.content, Operators: operatorsPanel(showModels), Run: runPanel() });
  const alerts = data.alerts.length > 0 && notice({ title: "Important warnings", tone: "warn", items: data.alerts });
  document.querySelector("main").replaceChildren(...present([alerts, views]));
  const { Backend, OpenVINO, Device, Precision, Time } = data.facts;
  const context = present([Backend, OpenVINO && `OpenVINO ${OpenVINO}`, Device, Precision, Time]);
  document.getElementById("context").textContent = context.join(" · ");
  offerThemes();
  listenToKeys(focusSearch);
  followers.push(models.draw);
  followers.forEach((follow) => follow());
}

start();
