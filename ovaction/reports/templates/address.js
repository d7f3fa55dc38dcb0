// The reader's place is kept in the address, so that a link, Back and a reload all lead to it.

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
let typingIn = null;
const followers = [];

// Notes a step that the page already shows. All that is typed into one box is one step of the history.
function notePlace(changes, box = null) {
  place = { ...place, ...changes };
  const address = addressOf(place);
  if (address !== location.href) history[box && box === typingIn ? "replaceState" : "pushState"](null, "", address);
  typingIn = box;
}

function goTo(changes, box = null) {
  notePlace(changes, box);
  followers.forEach((follow) => follow());
}

addEventListener("hashchange", () => {
  place = readPlace();
  typingIn = null;
  followers.forEach((follow) => follow());
});
