const map = document.querySelector("#map");
if (map) {
  const [plane, tip, finder, tally] = ["svg", "output", "input", "small"].map((tag) => map.querySelector(tag));
  const dots = [...plane.children];
  // Without differences of case, width, accents or kana, as in the server's search.
  const plain = (text) =>
    text
      .normalize("NFKD")
      .toLowerCase()
      .replace(/[\u0300-\u036f]/g, "")
      .replace(/[ァ-ヶ]/g, (kana) => String.fromCharCode(kana.charCodeAt(0) - 0x60))
      .replaceAll("〜", "~")
      .replaceAll("−", "-")
      .normalize("NFC");
  const texts = new Map(dots.map((dot) => [dot, plain(`${dot.dataset.id} ${dot.dataset.name}`)]));
  const REACH = 24; // pixels: a finger cannot hit a dot exactly
  let shown = dots;
  let marked;

  function mark(dot) {
    marked?.classList.remove("marked");
    marked = dot;
    tip.hidden = !dot;
    if (!dot) return;
    dot.classList.add("marked");
    tip.textContent = dot.dataset.name;
    const across = (100 * dot.cx.baseVal.value) / plane.viewBox.baseVal.width;
    const down = (100 * dot.cy.baseVal.value) / plane.viewBox.baseVal.height;
    const translate = `${-across}% ${down < 15 ? "1rem" : "calc(-100% - 1rem)"}`; // so that it stays within the map
    Object.assign(tip.style, { left: `${across}%`, top: `${down}%`, translate });
  }

  function markNearest({ clientX, clientY }) {
    const toScreen = plane.getScreenCTM();
    const distances = shown.map((dot) => {
      const { x, y } = new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value).matrixTransform(toScreen);
      return Math.hypot(x - clientX, y - clientY);
    });
    mark(shown[distances.indexOf(Math.min(REACH, ...distances))]);
  }

  plane.addEventListener("pointermove", markNearest);
  plane.addEventListener("pointerdown", markNearest);
  plane.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && mark());
  finder.addEventListener("input", () => {
    const words = plain(finder.value).split(/\s+/).filter(Boolean);
    shown = dots.filter((dot) => !dot.classList.toggle("faded", !words.every((word) => texts.get(dot).includes(word))));
    tally.textContent = words.length ? `${shown.length} found on the map` : "";
    mark(words.length ? shown[0] : undefined);
  });
}
