// Better or worse: the figures, each class, the samples that broke, and a decoder's continuations.

const DIRECTION_TONES = { better: "good", "no-worse": "good", unsure: "warn", worse: "bad" };
const OLD_SIDES = { source: "source", onnx: "ONNX" };

function qualityView(key, { measured, passes, metric, was, now, remarks }) {
  const { samples, direction, fixed, broke, classes, broken } = measured;
  const tone = DIRECTION_TONES[direction] ?? "idle";
  const stat = (value, words) => el("div.stat", el("b", value), el("span", words));
  const old = OLD_SIDES[measured.compared_with] ?? "old";
  return el(
    "div.panel.quality",
    el(
      "div.stats",
      direction && stat(el(`span.toned.${tone}`, direction.replace("-", " ")), `against the ${old} model`),
      stat(was ? `${was} → ${now}` : now, `${metric} on ${counted(samples, "sample")}`),
      fixed !== null && el("div.stats", stat(whole(fixed), "fixed"), stat(whole(broke ?? 0), "broken")),
    ),
    measured.low !== null && measured.high !== null && gainPlot(measured, metric),
    el("div", remarks.map((line) => el("p", line))),
    classes.length > 0 && classesView(key, measured),
    broken.length > 0 && brokenView(key, measured, old, !passes),
  );
}

function gainPlot({ metric, old, new: now, low, high, max_drop: maxDrop }, name) {
  const inPoints = metric === "accuracy";
  const worseWay = inPoints || metric === "score" ? -1 : 1;
  const limit = maxDrop === null ? undefined : worseWay * maxDrop * (inPoints ? 1 : Math.abs(old));
  const value = now - old;
  const words = (value > 0 ? "+" : "") + (inPoints ? `${(100 * value).toFixed(1)} points` : figure(value));
  // By the bounds alone: a model can gain on the whole and be worse for one class.
  const [least, most] = [low * worseWay, high * worseWay].sort((a, b) => a - b);
  const tone = least > 0 ? "bad" : most < 0 ? "good" : "idle";
  const caption = `The band spans the bounds${maxDrop === null ? "" : "; the dashes are max-drop"}`;
  return intervalsPlot([{ name: `Change in ${name}`, tone, words, value, low, high }], { same: 0, limit }, caption);
}

// Those that lost beyond chance come first, then the largest losses.
function classesView(key, { classes, worse_classes }) {
  const blamed = new Map(worse_classes.map((name, index) => [name, index]));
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
  const headings = ["Class", "#Samples", ...(compared ? ["#Before", "#After"] : ["#Right"]), ""];
  const holder = el("div.classes");
  const search = el("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class", oninput: draw });
  function draw() {
    const found = sorted.filter((tally) => comparable(tally.name).includes(comparable(search.value.trim())));
    holder.replaceChildren(...table(`classes ${key}`, headings, found, cells, 10));
  }
  draw();
  const title = `Each class (${whole(classes.length)}), the worst first`;
  return fold(`classes ${key}`, "details.part", title, () => [classes.length > 20 && search, holder], true);
}

// The address is ours up to the comma, and the rest is only base64, so it can be nothing but an image.
function picture({ picture: content, name }) {
  if (!/^[A-Za-z0-9+/]+={0,2}$/.test(content ?? "") || content.length % 4) return null;
  const onload = ({ target }) => target.classList.toggle("coarse", target.naturalWidth < 48);
  return el("img", { src: `data:image/jpeg;base64,${content}`, alt: printable(name), onload });
}

function brokenView(key, { broken, broke }, old, open) {
  const card = (sample) =>
    el(
      "li.sample",
      picture(sample),
      sample.text && el("q", sample.text),
      pairs([sample.label && ["label", sample.label], [old, sample.old], ["new", el("b.toned.bad", sample.new)]]),
      el("p.small.muted", sample.name),
    );
  const title = `Samples that broke (${broken.length < broke ? `${whole(broken.length)} of ` : ""}${whole(broke ?? broken.length)})`;
  const list = broken.some((sample) => sample.text) ? "ul.samples.texts" : "ul.samples";
  const cards = () => pagedList(`broken ${key}`, list, broken, card, 8);
  return fold(`broken ${key}`, "details.part", title, cards, open);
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
