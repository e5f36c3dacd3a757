// How the groups divide from level to level: an alluvial diagram with a bar for each level, and a table
// that sets the shown level's groups against those of the next.
{
  const { change, counted, data, element, percent, state } = explore;
  const { levels } = data;
  const root = document.getElementById("division");
  const SVG = "http://www.w3.org/2000/svg";
  const LEAST_BAND = 0.03; // of the finer group's rows
  const NOTICEABLE = 0.15; // of a group's rows, for the table

  // For each group of `level`, the groups of `other` that hold its rows, the largest share first.
  const sourcesIn = (other, level) => {
    const counts = new Map(explore.allKeys(level).map((key) => [key, new Map()]));
    const otherKeys = explore.keys(other);
    explore.keys(level).forEach((key, row) => {
      const own = counts.get(key);
      own.set(otherKeys[row], (own.get(otherKeys[row]) ?? 0) + 1);
    });
    return new Map([...counts].map(([key, own]) => {
      const total = [...own.values()].reduce((sum, count) => sum + count, 0);
      const sources = [...own].map(([source, count]) => ({ source, share: count / total }));
      return [key, sources.sort((one, another) => another.share - one.share)];
    }));
  };

  // Each group's left edge and width. It stands under the groups that it comes from.
  const barOf = (level, above) => {
    const sources = above && sourcesIn(above.level, level);
    const middle = (key) => (above.spans.get(key) ? above.spans.get(key).left + above.spans.get(key).width / 2 : 1);
    const wanted = ({ number }) => (above ? sources.get(number).reduce((sum, { source, share }) => sum + share * middle(source), 0) : number);
    const spans = new Map();
    let left = 0;
    for (const { number, share } of [...level.groups].sort((one, other) => wanted(one) - wanted(other))) {
      spans.set(number, { left, width: share });
      left += share;
    }
    return { level, spans, sources };
  };
  const bars = [];
  for (const level of levels) bars.push(barOf(level, bars.at(-1)));

  const bandsBetween = (above, below) => {
    const svg = document.createElementNS(SVG, "svg");
    svg.setAttribute("viewBox", "0 0 1000 100");
    svg.setAttribute("preserveAspectRatio", "none");
    svg.setAttribute("aria-hidden", "true");
    const leaving = new Map([...above.spans].map(([key, { left }]) => [key, left]));
    for (const [key, span] of below.spans) {
      const sources = below.sources.get(key).filter(({ source }) => above.spans.has(source));
      let arriving = span.left;
      for (const { source, share } of sources.sort((one, other) => above.spans.get(one.source).left - above.spans.get(other.source).left)) {
        const width = share * span.width;
        const [top, bottom, wide] = [leaving.get(source), arriving, width].map((one) => 1000 * one);
        leaving.set(source, leaving.get(source) + width);
        arriving += width;
        if (share < LEAST_BAND) continue;
        const band = svg.appendChild(document.createElementNS(SVG, "path"));
        band.setAttribute("d", `M${top},0 C${top},50 ${bottom},50 ${bottom},100 h${wide} C${bottom + wide},50 ${top + wide},50 ${top + wide},0Z`);
        band.setAttribute("fill", explore.colour(source));
      }
    }
    return svg;
  };

  const show = (level, key) => {
    change({ ...(level === state.level ? {} : { level }), hidden: explore.allBut(level, key) });
    explore.goToMap();
  };

  // The keyboard reaches the same groups through the table and the map's list.
  const segment = (level, key, { width }) => {
    const made = element("span", "segment", element("b", "", key));
    const [red, green, blue] = explore.channelsOf(explore.colour(key));
    const isLight = 0.3 * red + 0.59 * green + 0.11 * blue > 135;
    Object.assign(made.style, { width: `${100 * width}%`, background: explore.colour(key), color: isLight ? "black" : "white" });
    made.title = `${explore.groupTitle(level, key)} (${level.byNumber.get(key).size})`;
    made.addEventListener("click", () => show(level, key));
    return made;
  };

  root.querySelector(".flow").append(...bars.flatMap((bar, place) => {
    bar.title = element("span", "level", counted(bar.level.k, "group"));
    const segments = element("div", "segments", ...[...bar.spans].map(([key, span]) => segment(bar.level, key, span)));
    return [...(place ? [bandsBetween(bars[place - 1], bar)] : []), bar.title, segments];
  }));

  const fillTable = () => {
    const place = levels.indexOf(state.level);
    bars.forEach((bar) => bar.title.classList.toggle("shown", bar.level === state.level));
    const bar = bars[Math.min(place + 1, bars.length - 1)];
    const coarser = levels[levels.indexOf(bar.level) - 1];
    const headings = root.querySelectorAll("th");
    headings[0].textContent = `Of the ${counted(bar.level.k, "group")}`;
    headings[2].textContent = `Comes from, of the ${coarser.k}`;
    root.querySelector("tbody").replaceChildren(...[...bar.spans.keys()].map((key) => {
      const button = element("button", "", explore.groupLine(bar.level, key));
      button.addEventListener("click", () => show(bar.level, key));
      const sources = bar.sources.get(key).filter(({ share }) => share >= NOTICEABLE).map(({ source, share }) =>
        element("span", "source-group", explore.dot(explore.colour(source)), `${source < 0 ? "other rows" : `group ${source}`} (${percent(share)}) `));
      const cells = [[button], [percent(bar.level.byNumber.get(key).share)], sources.length ? sources : ["many groups"]];
      return element("tr", "", ...cells.map((parts) => element("td", "", ...parts)));
    }));
  };
  explore.watch(["level"], fillTable);
  fillTable();
}
