// Which models a query finds.

const operatorName = (domain, type) => (domain === "ai.onnx" ? type : `${domain}::${type}`);
// A query can't hold a quotation mark, so neither side of a comparison keeps them.
const comparable = (text) => printable(text).toLowerCase().replaceAll('"', "");

const operatorSpellings = data.operators.map(([domain, type, opset]) =>
  [type, `${domain}::${type}`].flatMap((name) => [name, `${name}@${opset}`]).map(comparable),
);

function operatorQuery({ domain, op_type, opset }) {
  const name = `${domain}::${op_type}${opset === undefined ? "" : `@${opset}`}`.replaceAll('"', "");
  return /\s/.test(name) ? `op:"${name}"` : `op:${name}`;
}

// The words of a model's row and of the sentences and checks below it.
function searchText(model) {
  if (model.text) return model.text;
  const parts = [model.name, model.code, model.device, model.precision, model.file, model.inputs, model.explain];
  parts.push(model.line?.slice(1), model.rules, model.findings, model.weakened, model.cached && "reused");
  for (const { gaps, remarks } of present([model.quality, model.agreement])) parts.push(gaps, remarks);
  for (const detail of model.evidence ?? []) parts.push(detail.text ?? detail);
  for (const [, text] of model.tags ?? []) parts.push(text);
  for (const check of model.checks) parts.push(check.output, check.data_set, typeOf(check), check.problem, check.bound);
  model.text = comparable(parts.filter(Boolean).join("\n"));
  return model.text;
}

const FILTERS = {
  op(name) {
    const named = operatorSpellings.map((spellings) => spellings.includes(name));
    return (model) => model.operators?.some((index) => named[index]);
  },
  reason: (reason) => (model) => model.code?.startsWith(`${reason} at `),
  stage: (stage) => (model) => model.code?.endsWith(` at ${stage}`),
};

// Every word, "quoted phrase" and filter must hold. `headings` are the words that stand above the model.
function matcher(query) {
  const terms = query.toLowerCase().matchAll(/(?:(op|reason|stage):(?!:)\s*)?("[^"]*"?|\S+)/g);
  const tests = [...terms].map(([, filter, term]) => {
    const word = comparable(term);
    if (filter) return FILTERS[filter](word);
    return (model, headings) => headings.includes(word) || searchText(model).includes(word);
  });
  return (model, headings) => tests.every((test) => test(model, headings));
}
