// Samples on which the versions differ, with both answers. `sides` has the words for the old version and for a piece.

// The address is ours up to the comma, and the rest is only base64, so it can be nothing but an image.
function picture(content, description) {
  if (!/^[A-Za-z0-9+/]+={0,2}$/.test(content ?? "") || content.length % 4) return null;
  const onload = ({ target }) => target.classList.toggle("coarse", 3 * target.naturalWidth < target.width);
  return el("img", { src: `data:image/jpeg;base64,${content}`, alt: printable(description), onload });
}

// The style sheet gives each kind a shape of its own, beside its colour.
const PIECE_TAGS = { right: "span.right", wrong: "mark.wrong", missing: "del.missing" };

function piecesView({ pieces = [], is_list: isList }, sides) {
  const marked = pieces.map(([kind, text]) => el(PIECE_TAGS[kind], { title: sides[kind] }, text));
  if (!marked.length) return null;
  return isList ? el("ol.pieces", marked.map((piece) => el("li", piece))) : el("p.pieces", { dir: "auto" }, marked);
}

function sampleCard(sample, sides) {
  const { name, label, text, views } = sample;
  const answers = [[sides.old, sample.old], ["new", sample.new]];
  function side(view, index) {
    const [version, words] = answers[index];
    // Text with missing pieces in it no longer reads as the answer did.
    const isLegible = view.pieces?.length && (view.is_list || view.pieces.every(([kind]) => kind !== "missing"));
    const caption = el("figcaption", el("b", version), " ", !isLegible && words);
    return el("figure", caption, picture(view.picture, `${name}, ${version}: ${words}`), piecesView(view, sides));
  }
  const inWords = views ? [] : [answers[0], ["new", el("b.toned.bad", sample.new)]];
  return el(
    views ? "li.sample.wide" : "li.sample",
    picture(sample.picture, name),
    text && el("q", text),
    (label || !views) && pairs([label && ["label", label], ...inWords]),
    views && el("div.views", views.map(side)),
    el("p.small.muted", name),
  );
}

function legend(samples, sides) {
  const views = samples.flatMap((sample) => sample.views ?? []);
  const kinds = ["wrong", "missing"].filter((kind) => views.some((view) => view.pieces?.some(([used]) => used === kind)));
  const selector = views.some((view) => view.is_list) ? "p.small.pieces.legend.of-lists" : "p.small.pieces.legend";
  return [
    kinds.length > 0 && el(selector, kinds.map((kind) => el(PIECE_TAGS[kind], sides[kind]))),
    views.some((view) => view.picture) && el("p.small.muted", `In a picture, red marks what is ${sides.wrong}.`),
  ];
}

// `total` counts those that aren't among the examples too.
function samplesView(key, title, samples, total, sides, open) {
  if (!samples.length) return null;
  const count = samples.length < total ? `${whole(samples.length)} of ${whole(total)}` : whole(samples.length);
  const list = samples.some((sample) => sample.text) ? "ul.samples.texts" : "ul.samples";
  const page = samples.some((sample) => sample.views?.[0].picture) ? 3 : 8;
  const cards = () => [legend(samples, sides), pagedList(key, list, samples, (sample) => sampleCard(sample, sides), page)];
  return fold(key, "details.part", `${title} (${count})`, cards, open);
}
