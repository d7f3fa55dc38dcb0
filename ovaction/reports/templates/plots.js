// Plots of errors, drift and intervals. Each has its figures in words too.

const percent = (share) => `${Number((100 * share).toPrecision(2)).toLocaleString("en-US", { maximumFractionDigits: 4 })}%`;
const NO_DRIFT = "not comparable";
const driftInWords = (drift) => (drift === null ? NO_DRIFT : drift > 0 && drift < 1e-4 ? "under 0.01%" : percent(drift));
const LEAST_DRIFT = 1e-7; // about the rounding of f32

// Bar heights are logarithmic, so that one bad value shows beside a million good ones.
function errorsPlot({ histogram, fault }) {
  const edge = (value) => (value >= 1e6 ? "1M" : value >= 1e3 ? `${value / 1e3}k` : figure(value).replace(/^0/, ""));
  const short = (count) => count.toLocaleString("en-US", { notation: "compact" });
  const tallest = Math.log1p(Math.max(1, ...histogram));
  const isWithin = (index) => data.edges[index] <= 1;
  const bins = histogram.map((count, index) => {
    const upper = data.edges[index];
    const range = upper ? `up to ${figure(upper)}` : `over ${figure(data.edges.at(-1))}`;
    const holdsNaN = !upper && fault === "nan";
    return el(
      `div.bin.${isWithin(index) ? "good" : "bad"}${upper === 1 ? ".limit" : ""}${holdsNaN ? ".incomparable" : ""}`,
      { title: `${counted(count, "error")} ${range} times the tolerance${holdsNaN ? `, or ${NO_DRIFT}` : ""}` },
      count > 0 && el("span", short(count)),
      styled("i", { height: `${(76 * Math.log1p(count)) / tallest}px` }),
      upper && el("small", edge(upper)),
    );
  });
  const sum = (within) => histogram.reduce((total, count, i) => total + (isWithin(i) === within ? count : 0), 0);
  const label = `Errors: ${whole(sum(true))} within the tolerance, ${whole(sum(false))} beyond it`;
  return el(
    "figure",
    el("div.plot", { role: "img", "aria-label": label }, bins),
    el("figcaption", "Values by their error, in multiples of the tolerance", fault === "nan" && "; NaN is in the last bar"),
  );
}

// An output with a problem has no drift on that set.
function driftBySet({ output, by_set = {}, data_set = "", problem }, maxDrift) {
  const drifts = new Map([...(problem ? [[data_set, null]] : []), ...Object.entries(by_set)]);
  const largest = Math.max(LEAST_DRIFT, maxDrift ?? 0, ...drifts.values());
  const scale = (drift) => `${(100 * drift) / largest}%`;
  const bars = [...drifts].map(([set, drift]) => [
    el("span", set),
    drift === null
      ? el("div.track.incomparable", el("i"))
      : el("div.track", drift > 0 && styled("i", { width: scale(drift) }), maxDrift > 0 && styled("u", { left: scale(maxDrift) })),
    el("span.number", driftInWords(drift)),
  ]);
  const limit = maxDrift > 0 && `; the dashes are max-drift, ${percent(maxDrift)}`;
  return el("figure", el("div.bars", bars), el("figcaption", "Drift of ", el("code", output), " on each set of inputs", limit));
}

// The scale is logarithmic, up to a drift of 100%, or the largest if that is more.
function driftAlongGraph({ tensors, first_moved, traced_set }) {
  const span = Math.log(Math.max(1, ...tensors.map((tensor) => tensor.drift)) / LEAST_DRIFT);
  const scale = (drift) => `${(100 * Math.log(Math.max(drift, LEAST_DRIFT) / LEAST_DRIFT)) / span}%`;
  const last = tensors.at(-1).position;
  const stems = tensors.map(({ name, operator, position, drift }) => {
    const kinds = present([name === first_moved && ".first", drift === null && ".incomparable"]).join("");
    const stem = styled(`i${kinds}`, { left: `${(100 * (position - 0.5)) / last}%`, height: drift === null ? "" : scale(drift) });
    stem.title = printable(`${name} (${operator}): ${driftInWords(drift)}`);
    return stem;
  });
  const lines = [1e-6, 1e-4, 1e-2, 1].map((drift) => styled("small", { bottom: scale(drift) }, percent(drift)));
  const label = `Drift of ${counted(tensors.length, "tensor")} along the graph`;
  return el(
    "figure",
    el("div.trace", { role: "img", "aria-label": label }, lines, stems),
    el(
      "figcaption",
      `Drift of tensors from input to output${traced_set ? `, on ${traced_set}` : ""}`,
      ". The first that moves is in colour",
      tensors.some((tensor) => tensor.drift === null) && `, and hatched ones are ${NO_DRIFT}`,
    ),
  );
}

// Estimates with their bounds, on one scale. `same` is the value that means no change, and `limit` the last that passes.
function intervalsPlot(estimates, { same, limit }, caption) {
  const values = present([same, limit, estimates.map(({ value, low, high }) => [value, low, high])]);
  const least = Math.min(...values);
  const span = Math.max(...values) - least || 1;
  const at = (value) => `${5 + (90 * (value - least)) / span}%`;
  const rows = estimates.map(({ name, tone, words, value, low = value, high = value }, index) => [
    el("span", name),
    el(
      `div.interval.${tone}`,
      styled("s", { left: at(same) }, index === estimates.length - 1 && el("small", "same")),
      limit !== undefined && styled("u", { left: at(limit) }),
      styled("i", { left: at(low), right: `calc(100% - ${at(high)})` }),
      styled("b", { left: at(value) }),
    ),
    el("span.number", words),
  ]);
  return el("figure", el("div.bars", rows), el("figcaption", caption));
}

function costsPlot({ time, first_token, memory_ratio, slower, larger }) {
  const times = first_token ? { "First token": first_token, "Each following token": time } : { Inference: time };
  const estimates = present([
    Object.entries(times).map(([name, ratio]) => ratio && { name, ...ratio, tone: slower && ratio.low > 1 ? "bad" : "idle" }),
    memory_ratio && { name: "Peak memory", value: memory_ratio, tone: larger ? "bad" : "idle" },
  ]);
  const worded = estimates.map((estimate) => ({ ...estimate, words: `${estimate.value.toFixed(2)}×` }));
  return intervalsPlot(worded, { same: 1 }, "New against old; a band is the 99% interval");
}
