// What the reader has chosen, and the words for a group or a row that follow from it. A script calls
// `change`, and all that `watch` are told which parts changed.
{
  const { data, element, rows, unpack } = explore;
  const TELLING = 5; // values of a row
  const EXCERPT = 160; // characters of a text
  const NO_GROUP = -1;
  const SMALLER_GROUPS = -2; // those that the page doesn't describe

  const chosenNames = JSON.parse(document.getElementById("group-names").textContent);
  for (const level of data.levels) {
    (level.names ?? chosenNames).forEach((names, place) => Object.assign(level.groups[place], names));
    level.byNumber = new Map(level.groups.map((group) => [group.number, group]));
  }
  explore.chosen = data.levels.find((level) => level.isChosen);

  const state = (explore.state = {
    level: explore.chosen,
    hidden: new Set(), // keys of the groups that the map greys out
    column: null, // that colours the map, in place of the groups
    matches: null, // the rows that the search found
    picked: null, // the row that is marked and described on the map
  });
  const watchers = [];
  explore.watch = (parts, act) => watchers.push({ parts, act });
  explore.change = (changes) => {
    Object.assign(state, changes);
    for (const { parts, act } of watchers) if (parts.some((part) => part in changes)) act(changes);
  };

  // Each row's key at a level: its group's number, NO_GROUP or SMALLER_GROUPS.
  explore.keyOf = (level, label) => (label < 0 || level.byNumber.has(label) ? label : SMALLER_GROUPS);
  explore.keys = (level) => (level.keys ??= Int32Array.from(unpack(level.labels), (label) => explore.keyOf(level, label)));
  explore.allKeys = (level) => (level.allKeys ??= [
    ...level.byNumber.keys(),
    ...[SMALLER_GROUPS, NO_GROUP].filter((key) => explore.keys(level).includes(key)),
  ]);
  explore.colour = (key) => (key < 0 ? data.grey : data.colours[key % data.colours.length]);
  explore.dot = (colour) => {
    const dot = element("span", "dot");
    dot.style.setProperty("--colour", colour);
    return dot;
  };
  explore.groupTitle = (level, label) => {
    if (label < 0) return label === NO_GROUP ? "In no group" : "Smaller groups";
    const group = level.byNumber.get(label);
    return group ? `Group ${label} · ${group.name}` : `Group ${label}`;
  };
  explore.groupLine = (level, label) => {
    const dot = explore.dot(explore.colour(explore.keyOf(level, label)));
    return element("span", "line", dot, ...explore.breakable(explore.groupTitle(level, label)));
  };

  explore.allBut = (level, key) => new Set(explore.allKeys(level).filter((other) => other !== key));
  explore.isIsolated = (key) =>
    state.hidden.size > 0 && !state.hidden.has(key) && state.hidden.size === explore.allKeys(state.level).length - 1;
  // Isolates a group or, if it is so already, shows all again.
  explore.toggle = (key) => explore.change({
    hidden: explore.isIsolated(key) ? new Set() : explore.allBut(state.level, key),
  });

  // Without the differences that a reader doesn't mean: case, accents and Unicode form.
  explore.folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

  const excerpt = (text, word) => {
    const at = word ? explore.folded(text).indexOf(word) : 0;
    const start = at > EXCERPT / 2 ? at - EXCERPT / 4 : 0;
    return `${start ? "…" : ""}${text.slice(start, start + EXCERPT)}${start + EXCERPT < text.length ? "…" : ""}`;
  };

  // A row's name, its group and its telling values, and its cells that hold any of `words`.
  explore.describe = (row, words = []) => {
    const { level } = state;
    const label = unpack(level.labels)[row];
    const ofKinds = (...kinds) => rows.columns.filter((column) => kinds.includes(column.kind));
    const wordIn = (column) => words.find((word) => explore.folded(rows.cell(column, row)).includes(word));
    const telling = (level.byNumber.get(label) ?? level).telling.map((place) => rows.columns[place]);
    const shown = new Set([
      ...(state.column ? [state.column] : []),
      ...[...new Set([...telling, ...ofKinds("category", "ordered", "number", "date")])].slice(0, TELLING),
      ...ofKinds("id", "category", "ordered", "text").filter(wordIn).slice(0, 3),
      ...ofKinds("text").slice(0, 1),
    ]);
    const values = [...shown].map((column) => {
      const text = excerpt(rows.cell(column, row), wordIn(column)) || "blank";
      const value = element(column.kind === "text" ? "span" : "b", "", text);
      value.dir = "auto";
      return element("span", "value", `${column.label}: `, value, " ");
    });
    return [element("b", "line", rows.title(row)), " ", explore.groupLine(level, label), " ", element("span", "values", ...values)];
  };
}
