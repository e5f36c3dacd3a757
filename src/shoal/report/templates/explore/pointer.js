// The mouse and fingers on the map: to read a row, isolate a group, drag and zoom.
{
  const { change, map, state, view } = explore;
  const { canvas } = map;
  const REACH = { mouse: 14, other: 26 }; // pixels within which a row counts as pointed at
  const LEAST_DRAG = 5; // pixels

  const placeOf = ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };
  const rowAt = (event) => {
    const { x, y } = placeOf(event);
    let nearest = null;
    let least = (REACH[event.pointerType] ?? REACH.other) ** 2;
    for (const row of map.shown) {
      const square = (view.xs[row] - x) ** 2 + (view.ys[row] - y) ** 2;
      if (square < least) [nearest, least] = [row, square];
    }
    return nearest;
  };

  const pressed = new Map(); // the place of each pointer that is down
  let dragged = 0;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!pressed.size) dragged = 0;
    pressed.set(event.pointerId, placeOf(event));
    canvas.setPointerCapture(event.pointerId);
  });

  canvas.addEventListener("pointermove", (event) => {
    const from = pressed.get(event.pointerId);
    if (!from) {
      map.describe(rowAt(event) ?? state.picked);
      return;
    }
    const to = placeOf(event);
    const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
    pressed.set(event.pointerId, to);
    dragged += Math.hypot(to.x - from.x, to.y - from.y);
    if (other) {
      const [before, after] = [from, to].map(({ x, y }) => Math.hypot(x - other.x, y - other.y) || 1);
      view.zoomBy(after / before, other.x, other.y);
    } else if (view.isZoomed()) {
      view.pan(to.x - from.x, to.y - from.y);
    } else {
      return;
    }
    map.drawSoon();
  });

  // A finger can't hover, so its first tap describes a row and its second isolates the group.
  canvas.addEventListener("pointerup", (event) => {
    if (!pressed.delete(event.pointerId) || dragged > LEAST_DRAG) return;
    const row = rowAt(event);
    if (row === null) change({ picked: null, hidden: new Set() });
    else if (event.pointerType === "touch" && row !== state.picked) change({ picked: row });
    else explore.toggle(explore.keys(state.level)[row]);
  });
  canvas.addEventListener("pointercancel", ({ pointerId }) => pressed.delete(pointerId));
  canvas.addEventListener("pointerleave", () => map.describe(state.picked));

  // A pinch on a touchpad comes as a wheel with Ctrl. The wheel alone scrolls the page.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { x, y } = placeOf(event);
    view.zoomBy(Math.exp(-Math.max(-40, Math.min(event.deltaY, 40)) / 100), x, y);
    map.drawSoon();
  }, { passive: false });
}
