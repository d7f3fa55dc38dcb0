// The reader's place is kept in the address, and what is unfolded or typed in the history, for Back and a reload.

// `result` tells apart the results of one model. `q` is the search, and `show` the chosen tiles.
const FIELDS = ["model", "result", "tab", "q", "show", "device", "warned", "operator"];
const NOWHERE = Object.fromEntries(FIELDS.map((field) => [field, ""]));

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a "%" that someone typed
  }
}

// Not URLSearchParams, which would read the "+" in a name as a space.
function readPlace() {
  const entries = location.hash.slice(1).split("&").map((entry) => entry.split(/=(.*)/s));
  const known = entries.filter(([field]) => FIELDS.includes(field));
  return { ...NOWHERE, ...Object.fromEntries(known.map(([field, value = ""]) => [field, decoded(value)])) };
}

function addressOf(place) {
  const filled = FIELDS.filter((field) => place[field]);
  const entries = filled.map((field) => `${field}=${encodeURIComponent(place[field].toWellFormed())}`);
  return location.href.split("#")[0] + (entries.length ? `#${entries.join("&")}` : "");
}

let place = readPlace();
// By key, whether the reader left a fold open, or how many items of a list are shown.
let unfolded = new Map(history.state?.unfolded);
// By key, the reasons to accept. Back doesn't undo them: each step of the history is given the latest.
const reasons = new Map(history.state?.reasons);
let typingIn = null;
const followers = [];

const keepState = () => history.replaceState({ unfolded, reasons }, "");
keepState(); // so that a return to this step isn't taken for a link

function remember(key, value, among = unfolded) {
  among.set(key, value);
  keepState();
}

// Notes a step that the page already shows. All that is typed into one box is one step of the history.
function notePlace(changes, box = null) {
  place = { ...place, ...changes };
  const address = addressOf(place);
  const step = box && box === typingIn ? "replaceState" : "pushState";
  if (address !== location.href) history[step]({ unfolded, reasons }, "", address);
  typingIn = box;
}

// What the reader is going to must not lie in a fold that they closed earlier.
const forgetClosed = () => (unfolded = new Map([...unfolded].filter(([, value]) => value)));

function goTo(changes, box = null) {
  if (["model", "q", "show", "device", "warned"].some((field) => field in changes)) forgetClosed();
  notePlace(changes, box);
  followers.forEach((follow) => follow(Boolean(changes.model)));
}

// A link that is followed has no state yet.
addEventListener("popstate", () => {
  const left = history.state && place;
  place = readPlace();
  unfolded = history.state?.unfolded ?? forgetClosed();
  keepState();
  typingIn = null;
  followers.forEach((follow) => follow(true, left));
});
