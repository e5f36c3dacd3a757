// Fits the factor map to its width. The names stand beside the ring, wrapped and moved apart as they
// need. Where they would leave the ring too little room, it has numbers and the names are in a key.
(() => {
  const TYPE = 11; // pixels, as are the lengths below
  const LINE = 1.3 * TYPE;
  const GAP = 12; // between the ring and a name
  const EDGE = 20; // between the ring and the figure's edge
  const LARGEST_RADIUS = 270;
  const LEAST_RADIUS = 80;
  const MOST_LINES = 4;

  const key = document.querySelector(".map-key");
  const plot = key.closest("section").querySelector(".figure");
  const { layout: { meta: { anchors }, annotations, font } } = JSON.parse(plot.nextElementSibling.textContent);
  const labels = [...key.children].map((entry) => entry.textContent.trim());

  const pen = document.createElement("canvas").getContext("2d");
  pen.font = `${TYPE}px ${font.family}`;
  const widthOf = (text) => pen.measureText(text.trimEnd()).width + 8;
  const inert = (text) => text.replace(/[&<>{]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const linesOf = (text, room) => {
    const lines = [""];
    for (const word of text.split(/(?<=[ /])/)) {
      for (const piece of widthOf(word) > room ? [...word] : [word]) {
        if (lines.at(-1) && widthOf(lines.at(-1) + piece) > room) lines.push("");
        lines[lines.length - 1] += piece;
      }
    }
    return lines.map((line) => line.trimEnd());
  };

  // The mean of two arrangements without overlaps: one pushed downwards, and one upwards.
  const spread = (names) => {
    names.sort((one, other) => one.wanted - other.wanted);
    for (const [order, sign] of [[names, 1], [names.toReversed(), -1]]) {
      let free = -Infinity;
      for (const name of order) {
        const middle = Math.max(sign * name.wanted, free + name.height / 2);
        name.y += (sign * middle) / 2;
        free = middle + name.height / 2;
      }
    }
  };

  const withNames = (width) => {
    const longest = Math.max(...labels.map(widthOf));
    const room = Math.min(longest, Math.max(0.22 * width, width / 2 - GAP - LARGEST_RADIUS));
    const radius = Math.min(LARGEST_RADIUS, width / 2 - room - GAP - 2);
    const names = anchors.map(([x, y], factor) => {
      const lines = linesOf(labels[factor], room);
      const height = lines.length * LINE + 8;
      // The names at the top and at the bottom go to opposite sides.
      const side = Math.sign(Math.abs(x) < 0.01 ? y : x);
      return { lines, height, side, wanted: y * (radius + GAP + height / 2), y: 0 };
    });
    for (const side of [-1, 1]) spread(names.filter((name) => name.side === side));
    const reach = Math.max(radius + EDGE, ...names.map((name) => Math.abs(name.y) + name.height / 2 + 4));
    const isCrowded = names.some((name) => name.lines.length > MOST_LINES) || reach > 1.25 * radius + 60;
    if (radius < LEAST_RADIUS || isCrowded) return null;
    const placed = names.map(({ lines, height, side, y }, factor) => {
      const [anchorX, anchorY] = anchors[factor];
      const nearest = Math.max(Math.abs(y) - height / 2, 0);
      const clear = Math.sqrt(Math.max((radius + GAP) ** 2 - nearest ** 2, 0));
      const x = side * Math.max(clear, Math.abs(anchorX) * radius + 4);
      return {
        ...annotations[factor],
        text: lines.map(inert).join("<br>").replace(/^\d+/, "<b>$&</b>"),
        x: anchorX,
        y: anchorY,
        ax: x - anchorX * radius,
        ay: anchorY * radius - y,
        xanchor: side > 0 ? "left" : "right",
        align: side > 0 ? "left" : "right",
        showarrow: true,
        arrowhead: 0,
        arrowwidth: 1,
        arrowcolor: annotations[factor].bordercolor,
      };
    });
    return { radius, reach, placed };
  };

  const withNumbers = (width) => {
    const radius = Math.min(LARGEST_RADIUS, width / 2 - EDGE);
    const size = Math.min(TYPE, (1.15 * Math.PI * radius) / anchors.length); // two digits fit
    const placed = anchors.map(([x, y], factor) => ({
      text: `<b>${factor}</b>`,
      x: x * (1 + 11 / radius),
      y: y * (1 + 11 / radius),
      font: { size },
      showarrow: false,
    }));
    return { radius, reach: radius + EDGE, placed };
  };

  let fittedTo;
  const fit = () => {
    const width = plot.clientWidth;
    if (!width || width === fittedTo) return;
    fittedTo = width;
    const named = withNames(width);
    const { radius, reach, placed } = named ?? withNumbers(width);
    key.hidden = Boolean(named);
    plot.style.height = `${2 * reach}px`;
    Plotly.relayout(plot, {
      height: 2 * reach,
      "xaxis.range": [-width / 2 / radius, width / 2 / radius],
      "yaxis.range": [-reach / radius, reach / radius],
      annotations: placed,
    });
  };
  fit();
  // These run after the listeners of figures.js, which give the figure its new width.
  for (const event of ["resize", "beforeprint"]) addEventListener(event, fit);
})();
