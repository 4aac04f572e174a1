const FOUND = 5; // items shown for a search
const part = (id) => document.getElementById(id);
const label = (item) => item.name || item.item_id;
const basket = new Map();
const pending = {};
let offered = new Set();
let token = "";

// The items of an answer, or nothing if it failed or a later question of its kind has taken its place.
async function ask(kind, path, body) {
  pending[kind]?.abort();
  const { signal } = (pending[kind] = new AbortController());
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    const answer = await response.json();
    const isLocked = response.status === 401;
    part("login").hidden = !isLocked;
    document.querySelector("main").hidden = isLocked;
    report(isLocked ? (token ? "That token is wrong." : "This server asks for a token.") : answer.detail);
    return answer.items;
  } catch {
    if (!signal.aborted) report("The server does not answer.");
  }
}

function report(problem) {
  Object.assign(part("problem"), { textContent: problem ?? "", hidden: !problem });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // a string is appended as text, never as markup
  return made;
}

function entry(item, onclick, { remark = "", className = "" } = {}) {
  const text = element("span", {}, element("span", {}, label(item)), element("small", { title: remark }, remark));
  return element("li", { className }, element("button", { onclick, title: `${label(item)} (ID ${item.item_id})` }, text));
}

const adding = (item) => () => change(() => basket.set(item.item_id, item));
const removing = (item) => () => change(() => basket.delete(item.item_id));

async function search() {
  const items = await ask("search", `items?${new URLSearchParams({ q: part("search").value, k: FOUND + basket.size })}`);
  if (!items) return;
  const others = items.filter((item) => !basket.has(item.item_id)).slice(0, FOUND);
  part("found").dataset.empty = items.length ? "All that match are in the basket." : "No item matches.";
  part("found").replaceChildren(...others.map((item) => entry(item, adding(item))));
}

async function recommend() {
  const question = { items: [...basket.keys()], diversity: part("variety").valueAsNumber, explain: true };
  const items = await ask("recommend", "recommendations", question);
  if (!items) return;
  const entries = items.map((item) => {
    const reasons = item.because_names ?? item.because;
    const remark = reasons.length ? `because of ${reasons.join(" · ")}` : "";
    return entry(item, adding(item), { remark, className: offered.size && !offered.has(item.item_id) ? "new" : "" });
  });
  part("heading").textContent = items[0]?.source === "popular" ? "Popular" : "Recommended";
  part("offered").replaceChildren(...entries);
  offered = new Set(items.map((item) => item.item_id));
}

function change(step) {
  step?.();
  part("basket").replaceChildren(...[...basket.values()].map((item) => entry(item, removing(item))));
  part("clear").hidden = !basket.size;
  search();
  recommend();
}

part("search").oninput = search;
part("variety").oninput = recommend;
part("clear").onclick = () => change(() => basket.clear());
part("login").onsubmit = (event) => {
  event.preventDefault();
  change(() => (token = event.target.elements[0].value.trim()));
};
change();
