// Accepting changes. Nothing can be copied until the reader has given a reason.

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Both are offered with an empty reason. `command` accepts every change of the run, so a single model has none.
function acceptView(key, title, rules, command, caveat) {
  const offers = present([
    { what: rules.length > 1 ? "rules" : "rule", lead: `Add to ${data.acceptance.config}:`, text: withReasonInRules },
    command && { what: "command", lead: "Or run this, with the run's output folder:", text: withReasonInCommand },
  ]);
  function withReasonInRules(reason) {
    return rules.map((rule) => rule.replace(/^reason = ""$/m, () => `reason = ${JSON.stringify(reason)}`)).join("\n\n");
  }
  function withReasonInCommand(reason) {
    // With "=", a reason may start with a dash.
    return reason ? command.replace("--reason ''", () => `--reason=${shellQuoted(reason)}`) : command;
  }
  function content() {
    const box = el("input", { type: "text", required: "", placeholder: "Such as: retrained on the March data" });
    box.value = reasons.get(key) ?? "";
    const reason = () => printable(box.value.trim().toWellFormed());
    const blocks = offers.map(({ what, lead, text }) => {
      const [shown, button] = [el("pre"), copyButton(`Copy ${what}`, () => text(reason()))];
      function update() {
        shown.textContent = printable(text(reason()));
        button.disabled = !reason();
      }
      box.addEventListener("input", update);
      update();
      return [el("p", lead), el("div.pasteable", shown, button)];
    });
    box.addEventListener("input", () => remember(key, box.value, reasons));
    return el("div.accept", caveat, el("label", "First say why it is intended, for the reviewer:", box), blocks);
  }
  return fold(`accept ${key}`, command ? "details.card.acceptance" : "details.part", title, content, Boolean(reasons.get(key)));
}

// It accepts the changes that a search or a filter hides too, so it names them. `found` are the models in the list.
function acceptAllView({ rules, command }, found) {
  const title = rules.length === 1 ? "Accept this change" : `Accept all ${whole(rules.length)} changes`;
  const shown = new Set(found);
  const hidden = allModels.filter((model) => model.rules && !shown.has(model));
  const tag = hidden.length > 0 && el("span.tag.warn", `includes ${whole(hidden.length)} not shown`);
  const names = pagedList("accept hidden", "div", hidden, ({ name }) => el("div", el("code", name)), 5);
  const caveat = tag && el("div.callout.warn", `This also accepts ${counted(hidden.length, "model")} that the search or filter hides:`, names);
  return acceptView("all", [el("b", `${title}, if intended`), tag], rules, command, caveat);
}
