// Better or worse, and agreement: the figures, each class, and a decoder's continuations. `words` come with the data.

const DIRECTION_TONES = { better: "good", "no-worse": "good", unsure: "warn", worse: "bad" };
const oldSide = ({ compared_with: other }) => ({ source: "source", onnx: "ONNX" })[other] ?? "old";
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const stat = (value, words) => el("div.stat", el("b", value), el("span", words));

const remarksView = ({ gaps, remarks }) => [
  gaps.map((line) => el("p.callout.warn", line)),
  remarks.length > 0 && el("div", remarks.map((line) => el("p", line))),
];

function qualityView(key, quality) {
  const { measured, metric, words, passes, was, now } = quality;
  const { direction, fixed, broke, unlabelled } = measured;
  const sides = { old: oldSide(measured), right: "right", wrong: "wrong", missing: "missing" };
  const verdict = direction && el(`span.toned.${DIRECTION_TONES[direction]}`, direction.replace("-", " "));
  // Any change moves each sample's error a little, so only shares are worth counting.
  const counts = metric.is_share && fixed !== null && [
    stat(whole(fixed), "got better"),
    stat(`${unlabelled ? "≤ " : ""}${whole(broke ?? 0)}`, "got worse"),
  ];
  return el(
    "div.panel.quality",
    el(
      "div.stats",
      verdict && stat(verdict, `against the ${sides.old} model`),
      stat(was ? `${was} → ${now}` : now, `${metric.title} on ${words.samples}`),
      unlabelled > 0 && stat(whole(unlabelled), "more without a label"),
      counts && el("div.stats", counts),
    ),
    measured.low !== null && measured.high !== null && gainPlot(measured, metric),
    remarksView(quality),
    unlabelled > 0 && was && el("p.muted", `Without a label, the ${sides.old} model's answer counts as right.`),
    talliesView(`classes ${key}`, "class", words.items, measured.classes, measured.worse_classes),
    talliesView(`groups ${key}`, "group", words.units, measured.groups, measured.worse_classes),
    samplesView(`broken ${key}`, `${capitalized(words.units)} that got worse`, measured.broken, broke, sides, !passes),
  );
}

function agreementView(key, agreement) {
  const { measured, words, passes, now } = agreement;
  const { share, low, differing, cosine, reached, min_agreement: limit } = measured;
  const sides = { old: oldSide(measured), right: "the same", wrong: "added or changed", missing: "lost" };
  const tone = reached === null ? "idle" : reached ? "good" : "bad";
  const estimate = { name: "Agreement", tone, words: now, value: share, low };
  const caption = "The band reaches to the lower bound; the dashes are min-agreement";
  return el(
    "div.panel.quality.agreement",
    el(
      "div.stats",
      stat(el(`span${reached === null ? "" : ".toned"}.${tone}`, now), `agreement with the ${sides.old} model`),
      stat(whole(differing), `of ${words.samples} ${differing === 1 ? "differs" : "differ"}`),
      cosine !== null && stat(cosine.toFixed(3), "mean cosine"),
    ),
    limit !== null && intervalsPlot([estimate], { same: 1, limit }, caption),
    remarksView(agreement),
    lossesView(`lost ${key}`, words.items, measured.classes),
    samplesView(`differing ${key}`, `${capitalized(words.units)} that differ`, measured.examples, differing, sides, !passes || reached === null),
  );
}

function lossesView(key, items, tallies) {
  const cells = ({ name, samples, new: kept }) => [el("b.toned.bad", name), whole(samples), whole(samples - kept)];
  return tallies.length > 0 && el("div.losses", table(key, ["Class", `#${capitalized(items)}`, "#Lost"], tallies, cells, 10));
}

function gainPlot({ old, new: now, low, high, max_drop: maxDrop, samples, fixed, broke, unlabelled }, metric) {
  const worseWay = -metric.sign;
  const limit = maxDrop === null ? undefined : worseWay * maxDrop * (metric.is_share ? 1 : Math.abs(old));
  // The two figures are of the labelled samples alone, and the bounds are of all.
  const value = unlabelled ? (fixed - broke) / samples : now - old;
  const words = (value > 0 ? "+" : "") + (metric.is_share ? `${(100 * value).toFixed(1)} points` : figure(value));
  // By the bounds alone: a model can gain on the whole and be worse for one class.
  const [least, most] = [low * worseWay, high * worseWay].sort((a, b) => a - b);
  const tone = least > 0 ? "bad" : most < 0 ? "good" : "idle";
  const caption = `The band spans the bounds${maxDrop === null ? "" : "; the dashes are max-drop"}`;
  return intervalsPlot([{ name: `Change in ${metric.title}`, tone, words, value, low, high }], { same: 0, limit }, caption);
}

// Those that lost beyond chance come first, then the largest losses.
function talliesView(key, noun, items, tallies, worse) {
  const classes = tallies.filter((tally) => tally.samples > 0);
  if (!classes.length) return null;
  const blamed = new Map(worse.map((name, index) => [name, index]));
  const rank = (tally) => blamed.get(tally.name) ?? blamed.size;
  const gain = (tally) => (tally.new - (tally.old ?? tally.samples)) / tally.samples;
  const sorted = classes.toSorted((a, b) => rank(a) - rank(b) || gain(a) - gain(b));
  const compared = classes.some((tally) => tally.old !== null);
  const cells = ({ name, samples, old, new: now }) => {
    const at = (right) => `${(100 * right) / samples}%`;
    const [less, more] = [old ?? now, now].sort((a, b) => a - b);
    const moved = styled(now < old ? "i.bad" : "i.good", { left: at(less), width: at(more - less) });
    const share = (right) => `${((100 * right) / samples).toFixed(1)}%`;
    return [
      blamed.has(name) ? el("b.toned.bad", name) : name,
      whole(samples),
      ...(compared ? [old !== null && share(old)] : []),
      share(now),
      el("div.track.tally", { "aria-hidden": "true" }, styled("i.kept", { width: at(less) }), more > less && moved),
    ];
  };
  const headings = [capitalized(noun), `#${capitalized(items)}`, ...(compared ? ["#Right before", "#Right after"] : ["#Right"]), ""];
  const holder = el("div.classes");
  const search = el("input", { type: "search", placeholder: `Find a ${noun}`, "aria-label": `Find a ${noun}`, oninput: draw });
  function draw() {
    const found = sorted.filter((tally) => comparable(tally.name).includes(comparable(search.value.trim())));
    holder.replaceChildren(...table(key, headings, found, cells, 10));
  }
  draw();
  const title = `Each ${noun} (${whole(classes.length)}), the worst first`;
  return fold(key, "details.part", title, () => [classes.length > 20 && search, holder], true);
}

function continuationsView(continuations) {
  // A line feed may be the very token that differs.
  const spelt = (text) => text.replaceAll("\n", "\\n");
  const marked = (shared, [first = "(ends)", ...rest]) => el("code", spelt(shared), el("mark", spelt(first)), spelt(rest.join("")));
  const both = ({ prompt, shared, old, new: now }) =>
    pairs([["prompt", el("code.muted", spelt(prompt))], ["old", marked(shared, old)], ["new", marked(shared, now)]]);
  const title = el("h4", "Greedy continuations ", el("span.muted", "with the first token that differs marked"));
  return el("div.panel.continuations", title, continuations.map(both));
}
