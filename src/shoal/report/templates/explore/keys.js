// The keyboard on the map, and the buttons above it, which do the same.
{
  const { change, map, state, view } = explore;
  const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const STRIDES = { plain: 14, shift: 70 }; // pixels that a step aims for, so that it can cross a dense cloud

  const isPicked = () => state.picked !== null && view.isInSight(state.picked);
  const pickedPlace = () => (isPicked() ? [view.xs[state.picked], view.ys[state.picked]] : [view.width / 2, view.height / 2]);

  const step = ([right, down], stride) => {
    const [x, y] = pickedPlace();
    let next = null;
    let least = Infinity;
    for (const row of map.shown) {
      const ahead = (view.xs[row] - x) * right + (view.ys[row] - y) * down;
      const aside = Math.abs((view.xs[row] - x) * down - (view.ys[row] - y) * right);
      const cost = Math.abs(ahead - stride) + 2 * aside;
      if (cost < least && (ahead > 0 || !isPicked())) [next, least] = [row, cost];
    }
    if (next !== null) {
      change({ picked: next });
    } else {
      view.pan((-right * view.width) / 3, (-down * view.height) / 3);
      map.draw();
    }
  };

  const zoom = (factor) => () => {
    view.zoomBy(factor, ...pickedPlace());
    map.draw();
  };
  const actions = {
    in: zoom(2),
    out: zoom(1 / 2),
    reset: zoom(0),
    all: () => {
      change({ hidden: new Set(), picked: null });
      map.canvas.focus({ preventScroll: true });
    },
    isolate: () => isPicked() && explore.toggle(explore.keys(state.level)[state.picked]),
  };
  const KEYS = { "+": "in", "=": "in", "-": "out", 0: "reset", Escape: "all", Enter: "isolate", " ": "isolate" };

  map.canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in DIRECTIONS) step(DIRECTIONS[event.key], event.shiftKey ? STRIDES.shift : STRIDES.plain);
    else if (event.key in KEYS) actions[KEYS[event.key]]();
    else return;
    event.preventDefault();
  });
  for (const button of map.root.querySelectorAll("[data-action]")) {
    button.addEventListener("click", actions[button.dataset.action]);
  }
}
