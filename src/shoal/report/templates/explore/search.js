// The search box: lists what find.js finds, and has the map mark it.
{
  const { change, chosen, counted, element, state } = explore;
  const STEP = 20; // results that are listed at a time
  const search = document.querySelector(".toolbar .search");
  const box = search.querySelector("input");
  const results = document.getElementById("results");
  const list = results.querySelector("ul");
  const isDetailed = (row) => typeof row === "number";

  const result = (parts, act) => {
    const button = element("button", "", ...parts);
    button.addEventListener("click", act);
    return element("li", "", button);
  };
  const onMap = (changes) => () => {
    change(changes());
    results.hidden = true;
    explore.goToMap();
  };

  const groupResult = ({ number, size }) => result(
    [element("b", "", explore.groupLine(state.level, number)), " ", element("span", "values", size)],
    onMap(() => ({ hidden: explore.allBut(state.level, number), matches: null, picked: null })),
  );
  const rowResult = (row, words) => result(explore.describe(row, words), onMap(() => ({ hidden: new Set(), picked: row })));
  const indexResult = ({ name, number, label }) => result(
    [
      element("b", "line", explore.rowTitle(name, number)), " ",
      explore.groupLine(chosen, label), " ",
      element("span", "values", `${state.level.isChosen ? "" : "This is its group at the chosen level. "}It is not in the sample on the map.`),
    ],
    onMap(() => ({
      ...(state.level.isChosen ? {} : { level: chosen }),
      hidden: explore.allBut(chosen, explore.keyOf(chosen, label)),
      picked: null,
    })),
  );

  const listFrom = (found, first) => {
    const some = found.rows.slice(first, first + STEP);
    list.append(...some.map((row) => (isDetailed(row) ? rowResult(row, found.words) : indexResult(row))));
    if (first + STEP >= found.rows.length) return;
    const more = result([`List more of the ${counted(found.rows.length, "row")}`], () => {
      listFrom(found, first + STEP);
      more.nextElementSibling.firstChild.focus();
      more.remove();
    });
    list.append(more);
  };

  // How many were found and, of several rows, in which groups most of them are.
  const summary = (found, matches) => {
    const parts = [[found.groups, "group"], [found.rows, "row"]].filter(([some]) => some.length);
    if (!parts.length) return "Nothing found.";
    const said = `Found ${parts.map(([some, noun]) => counted(some.length, noun)).join(" and ")}.`;
    if (matches.length < 2 || matches.length < found.rows.length) return said;
    const labels = explore.unpack(state.level.labels);
    const counts = new Map();
    for (const row of matches) counts.set(labels[row], (counts.get(labels[row]) ?? 0) + 1);
    const largest = [...counts].sort((one, other) => other[1] - one[1]).slice(0, 3);
    const shares = largest.map(([label, count]) => `${explore.percent(count / matches.length)} in ${label < 0 ? "no group" : `group ${label}`}`);
    return `${said} They are marked on the map: ${shares.join(", ")}.`;
  };

  // Lists the results, and returns what the map must show of them.
  const listResults = () => {
    list.replaceChildren();
    if (!box.value.trim()) return { matches: null, picked: null };
    const found = explore.find(box.value);
    const matches = found.rows.filter(isDetailed);
    const groups = found.groups.map(groupResult);
    listFrom(found, 0);
    const listed = [...list.children];
    list.replaceChildren(...listed.slice(0, found.exact), ...groups, ...listed.slice(found.exact));
    results.querySelector("[role=status]").textContent = summary(found, matches);
    const isOne = (found.exact > 0 || found.rows.length === 1) && isDetailed(found.rows[0]);
    return { matches: matches.length ? matches : null, picked: isOne ? found.rows[0] : null };
  };
  const open = () => { results.hidden = !box.value.trim(); };

  box.addEventListener("input", () => {
    const found = listResults();
    change(found.matches ? { ...found, hidden: new Set() } : found); // No match may stay hidden.
    open();
  });
  box.addEventListener("focus", open);
  box.addEventListener("click", open);
  explore.watch(["level"], listResults);

  search.addEventListener("keydown", (event) => {
    const stops = [box, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      open();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === box && !event.isComposing) {
      stops[1]?.click();
    } else if (event.key === "Escape") {
      box.value = "";
      box.focus();
      box.dispatchEvent(new Event("input"));
    } else {
      return;
    }
    event.preventDefault();
  });
  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, ({ target }) => { if (!search.contains(target)) results.hidden = true; });
  }
}
