const SEARCH_RESULTS = 5; // shown at first; "More" doubles them
const MAX_RESULTS = 1000;
const MAX_NAME = 300; // characters. A longer one loses its middle, since variants differ at the end
const BUSY_MS = 400; // after which a wait is shown
const TIMEOUT_MS = 15_000;
const HEALTH_MS = 2000;

const byId = (id) => document.getElementById(id);
const basket = new Map();
const pending = new Map(); // by list, the controller of its request
const failures = new Map(); // by list: its `message`, and whether it `mayPass` with no change to the request
let unknownItems = new Set();
let offered = new Set();
let searchLength = SEARCH_RESULTS;
let token = "";
let modelSaved;
let busyTimer;

// Asking the server

// The answer for a list, or nothing if it failed or a later request has taken its place. A failed list is emptied.
async function ask(list, path, body) {
  pending.get(list)?.abort();
  const controller = new AbortController();
  const timeout = setTimeout(() => controller.abort(), TIMEOUT_MS);
  pending.set(list, controller);
  showState();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response, answer;
  try {
    const method = body ? "POST" : "GET";
    response = await fetch(path, { method, headers, body: JSON.stringify(body), signal: controller.signal });
    answer = await response.json();
  } catch {
    response = undefined;
  }
  clearTimeout(timeout);
  if (pending.get(list) !== controller) return;
  pending.delete(list);
  if (response) showLogin(response.status === 401);
  if (response?.ok) {
    failures.delete(list);
  } else {
    failures.set(list, { message: describeFailure(response, answer), mayPass: !response || response.status >= 500 });
    draw(list, [], "This list could not be fetched.");
  }
  showState();
  return response?.ok ? answer : undefined;
}

function describeFailure(response, answer) {
  if (!response) return "The server does not answer.";
  if (response.status === 401) return token ? "That token is wrong." : "This server asks for a token.";
  return answer.detail;
}

// Notices a new model, a model that is stale, and a server that is back.
async function watchHealth() {
  try {
    const health = await (await fetch("health", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
    const text = `The model's file is missing or cannot be used. These lists are from the model of ${health.saved}.`;
    if (byId("stale").hidden === health.stale) Object.assign(byId("stale"), { textContent: text, hidden: !health.stale });
    if (modelSaved && modelSaved !== health.saved) refresh();
    else retry((failure) => failure.mayPass);
    modelSaved = health.saved;
  } catch {
    // The next list that is asked for will say so.
  }
  setTimeout(watchHealth, HEALTH_MS);
}

function retry(isChosen) {
  for (const [list, failure] of failures) {
    if (isChosen(failure) && !pending.has(list)) (list === "found" ? search : recommend)();
  }
}

// Drawing

function showState() {
  const [failure] = failures.values();
  byId("problem").hidden = !failure;
  byId("problem").firstChild.textContent = failure?.message ?? "";
  byId("retry").hidden = !failure?.mayPass;
  for (const list of ["found", "offered"]) {
    byId(list).setAttribute("aria-busy", pending.has(list));
    byId(list).classList.toggle("failed", failures.has(list));
  }
  if (pending.size) {
    busyTimer ??= setTimeout(() => (byId("busy").hidden = false), BUSY_MS);
  } else {
    clearTimeout(busyTimer);
    busyTimer = undefined;
    byId("busy").hidden = true;
  }
}

function showLogin(isLocked) {
  const hadFocus = byId("login").contains(document.activeElement);
  byId("login").hidden = !isLocked;
  document.querySelector("main").hidden = isLocked;
  if (isLocked) byId("login").elements[0].focus();
  else if (hadFocus) byId("search").focus();
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children); // a string is appended as text, never as markup
  return node;
}

function shorten(text) {
  const letters = [...text];
  if (letters.length <= MAX_NAME) return text;
  return `${letters.slice(0, MAX_NAME / 2).join("")}…${letters.slice(-MAX_NAME / 2).join("")}`;
}

// An item shows its ID too, since names may be equal.
function listItem(item, action, className, ...remarks) {
  const text = element("span", {}, element("span", { className: "name" }, shorten(item.name || item.item_id)));
  if (item.name) text.append(" ", element("span", { className: "id" }, `ID\u00a0${shorten(item.item_id)}`));
  text.append(...remarks.filter(Boolean).map((remark) => element("small", {}, remark)));
  // The second click of a double click, or a held key, would hit whatever has moved into this place.
  const onclick = (event) => event.detail > 1 || action(item);
  const onkeydown = (event) => !(event.repeat && event.key === "Enter");
  return element("li", { className }, element("button", { onclick, onkeydown }, text));
}

// Replaces a list's entries, and keeps the focus at its place in the list.
function draw(id, entries, whenEmpty) {
  const list = byId(id);
  const place = [...list.children].findIndex((entry) => entry.contains(document.activeElement));
  list.dataset.empty = whenEmpty;
  list.replaceChildren(...entries);
  if (place >= 0) (entries[Math.min(place, entries.length - 1)]?.firstChild ?? byId("search")).focus({ preventScroll: true });
}

function drawBasket() {
  const entries = [...basket.values()].map((item) =>
    unknownItems.has(item.item_id)
      ? listItem(item, remove, "unknown", "Not counted: the model does not have it")
      : listItem(item, remove, ""),
  );
  draw("basket", entries, "It is empty.");
  byId("clear").hidden = !basket.size;
}

// The two lists

const chosenUser = () => byId("user").value.trim();

async function search() {
  const query = new URLSearchParams({ q: byId("search").value, k: searchLength });
  if (chosenUser()) query.set("user", chosenUser());
  const answer = await ask("found", `items?${query}`);
  if (!answer && pending.has("found")) return;
  const { items, total } = answer ?? { items: [], total: 0 };
  byId("count").textContent = total ? `${items.length} of ${total.toLocaleString("en")}` : "";
  const hadFocus = document.activeElement === byId("more");
  byId("more").hidden = items.length >= Math.min(total, MAX_RESULTS);
  if (hadFocus && byId("more").hidden) byId("search").focus({ preventScroll: true });
  if (!answer) return;
  draw("found", items.map((item) => listItem(item, add, basket.has(item.item_id) ? "chosen" : "")), "No item matches.");
  return items;
}

// The columns that the rules name are shown, so that their effect can be seen.
function ruledColumns(text) {
  try {
    const { where, cap, boost } = JSON.parse(text);
    return [...new Set([...Object.keys({ ...where, ...cap }), boost])].filter((name) => typeof name === "string");
  } catch {
    return []; // the server says what is wrong
  }
}

async function recommend() {
  const rules = byId("rules").value.trim();
  const request = { items: [...basket.keys()], diversity: byId("diversity").valueAsNumber, explain: true };
  if (chosenUser()) request.user = chosenUser();
  if (rules) Object.assign(request, { rules, columns: ruledColumns(rules) });
  const answer = await ask("offered", "recommendations", request);
  if (!answer && pending.has("offered")) return;
  const isPopular = answer?.items[0]?.source === "popular";
  const isForUser = answer && request.user && !answer.unknown_user && !isPopular;
  byId("heading").textContent = isPopular ? "Popular" : `Recommended${isForUser ? ` for ${shorten(request.user)}` : ""}`;
  byId("remark").textContent = answer?.unknown_user ? "The model does not know that user." : "";
  if (!answer) return;
  const entries = answer.items.map((item) => {
    const { item_id, name, rank, score, source, pinned, because, because_names, ...columns } = item;
    const cells = Object.entries(columns).map(([column, cell]) => `${column}: ${shorten(String(cell ?? "blank"))}`);
    const reasons = because.length ? `because of ${(because_names ?? because).map(shorten).join(" · ")}` : "";
    const isNew = offered.size > 0 && !offered.has(item_id);
    return listItem(item, add, isNew ? "new" : "", cells.join(" · "), pinned ? "pinned" : reasons);
  });
  draw("offered", entries, rules ? "No item passes the rules. Check their spelling." : "There is nothing left to offer.");
  offered = new Set(answer.items.map((item) => item.item_id));
  unknownItems = new Set(answer.unknown_items);
  drawBasket();
}

// What the user does

function refresh() {
  drawBasket();
  search();
  recommend();
}

function add(item) {
  basket.set(item.item_id, item);
  refresh();
}

function remove(item) {
  basket.delete(item.item_id);
  refresh();
}

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

byId("search").oninput = () => {
  searchLength = SEARCH_RESULTS;
  search();
  retry((failure) => failure.mayPass);
};
onSubmit("searching", async () => {
  const [first] = (await search()) ?? [];
  if (first && byId("search").value.trim()) add(first);
  byId("search").select();
});
byId("more").onclick = () => {
  searchLength = Math.min(2 * searchLength, MAX_RESULTS);
  search();
};
byId("clear").onclick = () => {
  basket.clear();
  byId("search").focus({ preventScroll: true });
  refresh();
};
byId("user").oninput = refresh;
byId("rules").onchange = byId("diversity").oninput = recommend;
onSubmit("options", recommend);
byId("retry").onclick = () => retry(() => true);
onSubmit("login", () => {
  token = byId("login").elements[0].value.trim();
  refresh();
});
window.onpageshow = refresh; // which also comes after Back
watchHealth();
