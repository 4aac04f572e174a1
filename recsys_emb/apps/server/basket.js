const SEARCH_RESULTS = 5; // items shown for a search
const byId = (id) => document.getElementById(id);
const label = (item) => item.name || item.item_id;
const basket = new Map();
const pending = {};
let offered = new Set();
let token = "";

// The items of an answer, or nothing if it failed or a later request of its kind has taken its place.
async function fetchItems(kind, path, body) {
  pending[kind]?.abort();
  const { signal } = (pending[kind] = new AbortController());
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    const answer = await response.json();
    const isLocked = response.status === 401;
    byId("login").hidden = !isLocked;
    document.querySelector("main").hidden = isLocked;
    const tokenProblem = token ? "That token is wrong." : "This server asks for a token.";
    showProblem(isLocked ? tokenProblem : answer.detail);
    return answer.items;
  } catch {
    if (!signal.aborted) showProblem("The server does not answer.");
  }
}

function showProblem(problem) {
  Object.assign(byId("problem"), { textContent: problem ?? "", hidden: !problem });
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children); // a string is appended as text, never as markup
  return node;
}

function listItem(item, onclick, { remark = "", className = "" } = {}) {
  const text = element("span", {}, element("span", {}, label(item)), element("small", { title: remark }, remark));
  return element("li", { className }, element("button", { onclick, title: `${label(item)} (ID ${item.item_id})` }, text));
}

const addHandler = (item) => () => update(() => basket.set(item.item_id, item));
const removeHandler = (item) => () => update(() => basket.delete(item.item_id));

async function search() {
  const query = new URLSearchParams({ q: byId("search").value, k: SEARCH_RESULTS + basket.size });
  const items = await fetchItems("search", `items?${query}`);
  if (!items) return;
  const others = items.filter((item) => !basket.has(item.item_id)).slice(0, SEARCH_RESULTS);
  byId("found").dataset.empty = items.length ? "All that match are in the basket." : "No item matches.";
  byId("found").replaceChildren(...others.map((item) => listItem(item, addHandler(item))));
}

async function recommend() {
  const request = { items: [...basket.keys()], diversity: byId("variety").valueAsNumber, explain: true };
  const items = await fetchItems("recommend", "recommendations", request);
  if (!items) return;
  const entries = items.map((item) => {
    const reasons = item.because_names ?? item.because;
    const remark = reasons.length ? `because of ${reasons.join(" · ")}` : "";
    const isNew = offered.size > 0 && !offered.has(item.item_id);
    return listItem(item, addHandler(item), { remark, className: isNew ? "new" : "" });
  });
  byId("heading").textContent = items[0]?.source === "popular" ? "Popular" : "Recommended";
  byId("offered").replaceChildren(...entries);
  offered = new Set(items.map((item) => item.item_id));
}

// Applies a change to the basket or the token, if one is given, and draws everything again.
function update(change) {
  change?.();
  byId("basket").replaceChildren(...[...basket.values()].map((item) => listItem(item, removeHandler(item))));
  byId("clear").hidden = !basket.size;
  search();
  recommend();
}

byId("search").oninput = search;
byId("variety").oninput = recommend;
byId("clear").onclick = () => update(() => basket.clear());
byId("login").onsubmit = (event) => {
  event.preventDefault();
  update(() => (token = event.target.elements[0].value.trim()));
};
update();
