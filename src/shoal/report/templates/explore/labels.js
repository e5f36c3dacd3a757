// Labels the groups that are in sight on the map. Each gets its number at its middle, or nearby with a
// line to there, and then its name too if that covers no other label.
{
  const { element } = explore;
  const GAP = 2; // pixels between labels
  const NAMES_SHARE = 0.14; // of the map's area, at most
  const MOST_NAMED = 12; // Among more groups, it would be unclear whose each name is.
  const TALLEST_NAME = 48; // pixels, for three lines
  const MIDDLE_ROWS = 400; // of a group, by which its middle is found
  const holder = document.querySelector("#map .labels");

  // The median of a curved or parted group may lie in another, so this is the row nearest to it.
  const middleOf = (rows, xs, ys) => {
    const [x, y] = [xs, ys].map((values) => Float64Array.from(rows, (row) => values[row]).sort()[rows.length >> 1]);
    const distance = (row) => Math.hypot(xs[row] - x, ys[row] - y);
    const nearest = rows.reduce((best, row) => (distance(row) < distance(best) ? row : best));
    return { x: xs[nearest], y: ys[nearest] };
  };

  const overlap = (one, other) =>
    one.left < other.left + other.width + GAP && other.left < one.left + one.width + GAP &&
    one.top < other.top + other.height + GAP && other.top < one.top + one.height + GAP;

  // Places on a spiral, ever farther from a point.
  function* around({ x, y }) {
    for (let step = 0; step < 600; step += 1) {
      const [distance, angle] = [9 * Math.sqrt(step), 2.4 * step];
      yield { x: x + distance * Math.cos(angle), y: y + distance * Math.sin(angle) };
    }
  }

  // `rows` are those in sight, in a mixed order. It returns the lines to draw, as pairs of points.
  explore.placeLabels = (level, rows, xs, ys, { width, height }) => {
    const keys = explore.keys(level);
    const members = new Map(level.groups.map((group) => [group.number, []]));
    for (const row of rows) {
      const some = members.get(keys[row]);
      if (some?.length < MIDDLE_ROWS) some.push(row);
    }
    const labels = level.groups.filter((group) => members.get(group.number).length).map((group) => {
      const number = element("b", "number", group.number);
      const name = element("span", "name", ...explore.breakable(group.short));
      number.dataset.key = group.number;
      number.style.setProperty("--colour", explore.colour(group.number));
      return { number, name, middle: middleOf(members.get(group.number), xs, ys) };
    });
    holder.replaceChildren(...labels.flatMap(({ number, name }) => [number, name]));
    const sizes = new Map([...holder.children].map((one) => [one, { width: one.offsetWidth, height: one.offsetHeight }]));

    const boxes = new Map([...document.querySelectorAll("#map .ticks > *")].map((tick) =>
      [tick, { left: tick.offsetLeft, top: tick.offsetTop, width: tick.offsetWidth, height: tick.offsetHeight }]));
    const put = (label, left, top) => {
      const box = { ...sizes.get(label), left, top };
      const isInside = left >= 0 && top >= 0 && left + box.width <= width && top + box.height <= height;
      if (!isInside || [...boxes.values()].some((other) => overlap(box, other))) return false;
      boxes.set(label, box);
      return true;
    };

    const lines = [];
    for (const { number, middle } of labels) {
      const size = sizes.get(number);
      for (const place of around(middle)) {
        if (!put(number, place.x - size.width / 2, place.y - size.height / 2)) continue;
        if (Math.hypot(place.x - middle.x, place.y - middle.y) > size.height / 2) lines.push([middle, place]);
        break;
      }
    }
    let room = labels.length <= MOST_NAMED ? NAMES_SHARE * width * height : 0;
    for (const { number, name } of labels.filter((label) => boxes.has(label.number))) {
      const [box, size] = [boxes.get(number), sizes.get(name)];
      const area = size.width * size.height;
      const centred = Math.max(0, Math.min(box.left + (box.width - size.width) / 2, width - size.width));
      const tops = [box.top + box.height + GAP + 0.5, box.top - size.height - GAP - 0.5];
      if (area <= room && size.height <= TALLEST_NAME && tops.some((top) => put(name, centred, top))) room -= area;
    }

    for (const label of sizes.keys()) {
      const box = boxes.get(label);
      if (box) Object.assign(label.style, { left: `${box.left}px`, top: `${box.top}px` });
      else label.remove();
    }
    return lines;
  };
}
