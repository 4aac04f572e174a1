const map = document.querySelector("#map");
if (map) {
  const parts = ["svg", "output", "input", "small", ".matches"];
  const [svg, tooltip, searchBox, matchCount, matchList] = parts.map((selector) => map.querySelector(selector));
  const dots = [...svg.querySelectorAll("circle")];
  // Without differences of case, width, accents, kana or punctuation.
  const normalize = (text) =>
    text
      .normalize("NFKD")
      .toLowerCase()
      .replace(/[\u0300-\u036f]/g, "")
      .replace(/[ァ-ヶ]/g, (kana) => String.fromCharCode(kana.charCodeAt(0) - 0x60))
      .replace(/[^\p{L}\p{N}\p{M}\s]/gu, "")
      .normalize("NFC");
  const wordsOf = (text) => normalize(text).split(/\s+/).filter(Boolean);
  const names = new Map(dots.map((dot) => [dot, wordsOf(dot.dataset.name)]));
  const TOUCH_RADIUS = 24; // pixels: a finger cannot hit a dot exactly
  const MAX_LISTED = 50;
  let marked;

  function mark(dot) {
    marked?.classList.remove("marked");
    marked = dot;
    tooltip.hidden = !dot;
    if (!dot) return;
    dot.classList.add("marked");
    tooltip.textContent = dot.dataset.name;
    const left = (100 * dot.cx.baseVal.value) / svg.viewBox.baseVal.width;
    const top = (100 * dot.cy.baseVal.value) / svg.viewBox.baseVal.height;
    const translate = `${-left}% ${top < 15 ? "1rem" : "calc(-100% - 1rem)"}`; // so that it stays within the map
    Object.assign(tooltip.style, { left: `${left}%`, top: `${top}%`, translate });
  }

  function markNearest({ clientX, clientY }) {
    const toScreen = svg.getScreenCTM();
    const distances = dots.map((dot) => {
      const { x, y } = new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value).matrixTransform(toScreen);
      return Math.hypot(x - clientX, y - clientY);
    });
    mark(dots[distances.indexOf(Math.min(TOUCH_RADIUS, ...distances))]);
  }

  svg.addEventListener("pointermove", markNearest);
  svg.addEventListener("pointerdown", markNearest);
  svg.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && mark());

  // The dots that have the ID or every word. Those with whole words come first, and of those the shortest names.
  function find(query) {
    const words = wordsOf(query);
    const hasParts = (dot) => words.length && words.every((word) => names.get(dot).join("").includes(word));
    const distance = (dot) => (words.every((word) => names.get(dot).includes(word)) ? names.get(dot).length : 1000);
    return dots.filter((dot) => dot.dataset.id === query || hasParts(dot)).sort((a, b) => distance(a) - distance(b));
  }

  function listItem(dot) {
    const [item, button] = ["li", "button"].map((tag) => document.createElement(tag));
    button.textContent = dot.dataset.name;
    button.onclick = button.onfocus = button.onpointerenter = () => mark(dot);
    item.append(button);
    return item;
  }

  searchBox.addEventListener("input", () => {
    const query = searchBox.value.trim();
    const found = find(query);
    for (const dot of dots) dot.classList.toggle("faded", query !== "" && !found.includes(dot));
    const listed = found.length > MAX_LISTED ? `; these are the first ${MAX_LISTED}` : "";
    matchCount.textContent = query && `${found.length} found on the map${listed}`;
    matchList.replaceChildren(...found.slice(0, MAX_LISTED).map(listItem));
    mark(found[0]);
  });
}
