// The body of a function that lists what is cut off, overlaps or scrolls sideways on a page.
const SLACK = 1.5; // pixels of rounding
const faults = [];
const shown = (element) => element.checkVisibility({ visibilityProperty: true, opacityProperty: true });
const describe = (element) => {
  const section = element.closest("section")?.querySelector("h2")?.textContent ?? "page";
  return `${section}: <${element.localName}> "${element.textContent.trim().slice(0, 40)}"`;
};
const within = (inner, outer, sides) =>
  sides.every((side) => (inner[side] - outer[side]) * (side === "left" || side === "top" ? -1 : 1) <= SLACK);

const root = document.documentElement;
if (root.scrollWidth > root.clientWidth) faults.push(`the page is ${root.scrollWidth} px wide`);

// A box of one pixel holds text for screen readers; Plotly measures text in an SVG off the page.
for (const element of document.querySelectorAll("body *:not(svg *, #js-plotly-tester, option)")) {
  const box = element.getBoundingClientRect();
  if (box.width <= 1 || !shown(element)) continue;
  const frame = element.parentElement.closest(".card, section, body");
  if (!within(box, frame.getBoundingClientRect(), ["left", "right"])) {
    faults.push(`${describe(element)} sticks out`);
  } else if (element.scrollWidth > element.clientWidth + SLACK && element.clientWidth) {
    if (!element.matches("input, select, .figure *")) faults.push(`${describe(element)} overflows sideways`);
  }
}

// The corners of a text's ink on the screen. A line's box has room above and below its letters.
const corners = (text) => {
  const { x, y, width, height } = text.getBBox();
  const room = 0.2 * parseFloat(getComputedStyle(text).fontSize);
  const [left, right, top, bottom] = [x + 0.5, x + width - 0.5, y + room, y + height - room];
  const matrix = text.getScreenCTM();
  return [[left, top], [right, top], [right, bottom], [left, bottom]].map(([u, v]) => ({
    x: matrix.a * u + matrix.c * v + matrix.e,
    y: matrix.b * u + matrix.d * v + matrix.f,
  }));
};
// Two rectangles are apart if and only if a side of one of them parts them.
const overlap = (one, other) =>
  [one, other].every((shape) => [1, 3].every((corner) => {
    const along = ({ x, y }) => x * (shape[corner].x - shape[0].x) + y * (shape[corner].y - shape[0].y);
    const [first, second] = [one.map(along), other.map(along)];
    return Math.max(...first) > Math.min(...second) && Math.max(...second) > Math.min(...first);
  }));
const SMALLEST_TYPE = 7.5; // pixels
const NARROWEST_PLOT = 100;
const PAPER = 960; // the height of Letter, within its margins

for (const figure of document.querySelectorAll(".figure, svg:not(.figure svg, #js-plotly-tester)")) {
  if (!shown(figure)) continue;
  const frame = figure.getBoundingClientRect();
  const texts = [...figure.querySelectorAll("text:not(.hoverlayer *)")]
    .filter((text) => text.textContent.trim() && shown(text) && text.getBoundingClientRect().width)
    .map((text) => ({ text, shape: corners(text) }));
  texts.forEach(({ text, shape }, place) => {
    const inside = ({ x, y }) =>
      within({ left: x, right: x, top: y, bottom: y }, frame, ["left", "right", "top", "bottom"]);
    if (!shape.every(inside)) faults.push(`${describe(text)} is cut off`);
    const { a, b } = text.getScreenCTM();
    if (parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b) < SMALLEST_TYPE) {
      faults.push(`${describe(text)} is too small to read`);
    }
    const other = texts.slice(0, place).find((earlier) => overlap(shape, earlier.shape));
    if (other) faults.push(`${describe(text)} overlaps "${other.text.textContent.slice(0, 40)}"`);
  });
  if (figure.querySelector(".legend .scrollbar")?.getAttribute("height") > 0) {
    faults.push(`${describe(figure)} has a legend that scrolls`);
  }
  if (document.body.matches(".printing") && (figure.closest("figure") ?? figure).clientHeight > PAPER) {
    faults.push(`${describe(figure)} is taller than the paper`);
  }
  if (figure._fullLayout?._size.w < NARROWEST_PLOT) faults.push(`${describe(figure)} is squeezed by its labels`);
}
return faults;
