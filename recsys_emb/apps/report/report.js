const map = document.querySelector("#map");
if (map) {
  const [svg, tooltip, searchBox, matchCount] = ["svg", "output", "input", "small"].map((tag) => map.querySelector(tag));
  const dots = [...svg.children];
  // Without differences of case, width, accents or kana, as in the server's search.
  const normalize = (text) =>
    text
      .normalize("NFKD")
      .toLowerCase()
      .replace(/[\u0300-\u036f]/g, "")
      .replace(/[ァ-ヶ]/g, (kana) => String.fromCharCode(kana.charCodeAt(0) - 0x60))
      .replaceAll("〜", "~")
      .replaceAll("−", "-")
      .normalize("NFC");
  const texts = new Map(dots.map((dot) => [dot, normalize(`${dot.dataset.id} ${dot.dataset.name}`)]));
  const TOUCH_RADIUS = 24; // pixels: a finger cannot hit a dot exactly
  let shown = dots;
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
    const distances = shown.map((dot) => {
      const { x, y } = new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value).matrixTransform(toScreen);
      return Math.hypot(x - clientX, y - clientY);
    });
    mark(shown[distances.indexOf(Math.min(TOUCH_RADIUS, ...distances))]);
  }

  svg.addEventListener("pointermove", markNearest);
  svg.addEventListener("pointerdown", markNearest);
  svg.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && mark());
  searchBox.addEventListener("input", () => {
    const words = normalize(searchBox.value).split(/\s+/).filter(Boolean);
    shown = dots.filter((dot) => !dot.classList.toggle("faded", !words.every((word) => texts.get(dot).includes(word))));
    matchCount.textContent = words.length ? `${shown.length} found on the map` : "";
    mark(words.length ? shown[0] : undefined);
  });
}
