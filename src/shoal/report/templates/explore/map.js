// Draws the map whenever the state, the view or its width changes, and marks and describes one row.
{
  const { data, element, state, unpack, view } = explore;
  const root = document.getElementById("map");
  const [area, canvas, mark, tip] = [".area", "canvas", ".mark", ".tip"].map((selector) => root.querySelector(selector));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const GREYED = "#e4e7eb";
  const GRID = "#eef1f4";
  const INK = "#1f2933";
  const MOST_RINGS = 60; // Of more matches, the colour alone shows which they are.

  const [across, up] = data.map.titles;
  root.querySelector(".axis.across").textContent = across;
  root.querySelector(".axis.upward").textContent = up && (up.includes("→") ? up.replace(/→(?!.*→)/, "↑") : `↑ ${up}`);

  // Steps of the golden ratio mix the rows, whatever the order of the table.
  const isDrawn = unpack(data.map.drawn);
  const turn = (row) => (row * 0.618033988749895) % 1;
  const drawn = Int32Array.from(isDrawn.keys()).filter((row) => isDrawn[row]).sort((one, other) => turn(one) - turn(other));

  const map = (explore.map = { root, canvas, shown: [] });

  const drawGrid = () => {
    const ticks = view.ticks();
    const labels = [];
    const label = (side, pixel, text, className) => {
      labels.push(element("span", className, text));
      labels.at(-1).style[side] = `${pixel}px`;
    };
    context.fillStyle = GRID;
    for (const { pixel, text } of ticks.across) {
      context.fillRect(Math.round(pixel), 0, 1, view.height);
      if (pixel + 7 * text.length < view.width) label("left", pixel, text, "across");
    }
    for (const { pixel, text } of ticks.up) {
      context.fillRect(0, Math.round(pixel), view.width, 1);
      if (pixel > 16 && pixel < view.height - 16) label("top", pixel, text, "upward");
    }
    root.querySelector(".ticks").replaceChildren(...labels);
  };

  // Smaller and fainter where there are more to a pixel.
  const pointStyle = (count) => {
    const spacing = Math.sqrt((view.width * view.height) / Math.max(count, 1));
    return { radius: Math.max(1.1, Math.min(0.8 + spacing / 7, 4.2)), opacity: Math.min(0.55 + spacing / 100, 0.85) };
  };

  const drawPoints = (ratio) => {
    const keys = explore.keys(state.level);
    const [shown, greyed] = [[], []];
    for (const row of drawn) if (view.isInSight(row)) (state.hidden.has(keys[row]) ? greyed : shown).push(row);
    const style = pointStyle(shown.length + greyed.length);
    const colouring = explore.colouring(state);
    const matches = (state.matches ?? []).filter((row) => view.isInSight(row) && !state.hidden.has(keys[row]));
    const isSeveral = state.matches?.length > 1;
    const palette = isSeveral ? colouring.palette.map(explore.paler) : colouring.palette;
    explore.paintPoints(context, ratio, view.xs, view.ys, [
      { ...style, rows: greyed, palette: [GREYED] },
      { ...style, ...colouring, palette, rows: shown },
      { ...colouring, rows: matches, radius: Math.min(style.radius + 1, pointStyle(matches.length).radius), opacity: 0.95 },
    ]);
    map.shown = [...shown, ...matches.filter((row) => !isDrawn[row])];
    Object.assign(canvas.dataset, { points: shown.length, matches: matches.length });
    return matches.length <= MOST_RINGS ? matches : [];
  };

  map.draw = () => {
    const width = canvas.clientWidth;
    if (!width) return;
    const isPrinting = document.body.classList.contains("printing");
    const tallest = isPrinting ? 520 : Math.max(260, Math.min(innerHeight - 190, 620));
    if (width !== view.width) area.style.height = `${Math.round(Math.min(1.1 * width, tallest))}px`;
    view.project(width, canvas.clientHeight);
    const ratio = isPrinting ? 2 : Math.min(devicePixelRatio, 2);
    Object.assign(canvas, { width: Math.round(ratio * view.width), height: Math.round(ratio * view.height) });
    context.scale(ratio, ratio);
    context.fillStyle = "white";
    context.fillRect(0, 0, view.width, view.height);
    drawGrid();
    const ringed = drawPoints(ratio);
    context.strokeStyle = INK;
    context.beginPath();
    for (const [from, to] of explore.placeLabels(state.level, map.shown, view.xs, view.ys, view)) {
      context.moveTo(from.x, from.y);
      context.lineTo(to.x, to.y);
    }
    for (const row of ringed) {
      context.moveTo(view.xs[row] + 7, view.ys[row]);
      context.arc(view.xs[row], view.ys[row], 7, 0, 2 * Math.PI);
    }
    context.stroke();
    root.classList.toggle("zoomed", view.isZoomed());
    map.describe(state.picked);
  };

  let frame = 0;
  map.drawSoon = () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      map.draw();
    });
  };

  // Marks a row and puts its tooltip beside it, within the map. With null, it takes both away.
  map.describe = (row) => {
    const isShown = row !== null && view.isInSight(row) && !state.hidden.has(explore.keys(state.level)[row]);
    mark.hidden = !isShown;
    tip.hidden = !isShown;
    if (!isShown) return;
    const [x, y] = [view.xs[row], view.ys[row]];
    const within = (value, least, most) => `${Math.max(least, Math.min(value, most))}px`;
    Object.assign(mark.style, { left: within(x, 10, view.width - 10), top: within(y, 10, view.height - 10) });
    tip.replaceChildren(...explore.describe(row));
    if (!isDrawn[row]) tip.append(element("span", "quiet", "It is marked at the most similar row of the map's sample."));
    tip.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = tip;
    const left = [x + 16, x - 16 - width].find((one) => one >= 0 && one + width <= view.width);
    const top = left !== undefined ? y - height / 2 : y > view.height / 2 ? y - 16 - height : y + 16;
    tip.style.left = within(left ?? x - width / 2, 0, view.width - width);
    tip.style.top = left === undefined ? `${top}px` : within(top, 0, view.height - height);
  };

  explore.goToMap = () => {
    area.scrollIntoView({ block: "center" });
    canvas.focus({ preventScroll: true });
  };

  explore.watch(["level", "hidden", "column", "matches", "picked"], (changes) => {
    const row = changes.picked ?? null;
    const isOutside = row !== null && Number.isFinite(view.xs[row]) && !view.isInSight(row);
    if (isOutside) view.pan(view.width / 2 - view.xs[row], view.height / 2 - view.ys[row]);
    if (isOutside || Object.keys(changes).some((part) => part !== "picked")) map.draw();
    else map.describe(state.picked);
  });
  // figures.js has given the page the paper's width by the time that these are called.
  for (const type of ["resize", "beforeprint"]) {
    addEventListener(type, () => { if (canvas.clientWidth !== view.width) map.draw(); });
  }
  map.draw();
}
