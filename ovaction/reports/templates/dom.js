// Building blocks. Text only ever enters the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

// Controls, and the marks that would make a name read in another order.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const printable = (text) =>
  String(text).replace(UNPRINTABLE, (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0"));

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// el("p.note", {title: "..."}, children...); the attributes may be left out, and so may any child.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
      else element.setAttribute(key, value);
    }
  }
  for (const child of present(children)) element.append(child instanceof Node ? child : printable(child));
  return element;
}

// The content policy forbids style attributes, but lets a script set properties.
function styled(selector, style, ...children) {
  const element = el(selector, ...children);
  Object.assign(element.style, style);
  return element;
}

// navigator.clipboard is missing on a page that is served over plain HTTP, as a CI server's artifacts often are.
// `text` is a function, since a reason may be typed into it.
function copyButton(label, text) {
  const button = el("button.plain.copy", { onclick: copy }, label);
  function copy() {
    const holder = styled("textarea", { position: "fixed", opacity: 0 });
    holder.value = text();
    button.after(holder);
    holder.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    holder.remove();
    button.focus();
    setTimeout(() => (button.textContent = label), 1500);
  }
  return button;
}

const pasteable = (text, what) => el("div.pasteable", el("pre", text), copyButton(`Copy ${what}`, () => text));

const whole = new Intl.NumberFormat("en-US").format; // toLocaleString would make a formatter for each call
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const duration = (seconds = 0) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

function figure(number = 0) {
  const short = Number(number.toPrecision(3));
  return short && (Math.abs(short) < 1e-3 || Math.abs(short) >= 1e6) ? short.toExponential() : String(short);
}

// Fills `list` a page at a time, and returns the button that adds the next page. `key` names the list in the history.
function paged(key, list, items, draw, page) {
  let shown = 0;
  const button = el("button.more", { onclick: showMore });
  function showUpTo(count) {
    const added = items.slice(shown, count).map(draw);
    for (const item of added) list.append(item);
    shown = count;
    const left = items.length - shown;
    button.hidden = left <= 0;
    button.textContent = left > 10 * page ? `Show ${10 * page} more of ${whole(left)}` : `Show ${whole(left)} more`;
    return added;
  }
  function showMore() {
    const [first] = showUpTo(shown + 10 * page);
    remember(`more ${key}`, shown);
    const stop = first.querySelector("summary, button") ?? Object.assign(first, { tabIndex: -1 });
    stop.focus();
  }
  showUpTo(Math.max(page, unfolded.get(`more ${key}`) ?? 0));
  return button;
}

function pagedList(key, selector, items, draw, page) {
  const list = el(selector);
  return [list, paged(key, list, items, draw, page)];
}

// A <details> whose content is built when it first opens. `beforeToggle` is told whether the reader is opening it.
function fold(key, selector, summary, build, open, beforeToggle) {
  const details = el(selector, el("summary", summary));
  const fill = () => details.children.length === 1 && details.append(...present([build()]));
  details.addEventListener("toggle", fill);
  // Not on "toggle", which a fold that starts open fires too.
  details.firstChild.addEventListener("click", () => {
    beforeToggle?.(!details.open);
    remember(key, !details.open);
    fill();
  });
  if (unfolded.get(key) ?? open) {
    details.open = true;
    fill();
  }
  return details;
}

// A heading that starts with "#" is that of a column of figures.
function table(key, headings, items, cells, page) {
  const numeric = headings.map((heading) => (heading.startsWith("#") ? ".number" : ""));
  const labels = headings.map((heading) => heading.replace("#", ""));
  const head = el("tr", labels.map((label, i) => el("th" + numeric[i], { scope: "col" }, label)));
  const row = (item) => el("tr", cells(item).map((cell, i) => el("td" + numeric[i], { "data-label": labels[i] }, cell)));
  const body = el("tbody");
  const more = paged(key, body, items, row, page);
  return [el("div.scroll", el("table", el("thead", head), body)), more];
}

const pairs = (entries) => el("dl", entries.filter(Boolean).map(([term, value]) => [el("dt", term), el("dd", value)]));
