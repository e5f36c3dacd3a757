// What chooses the map's colours and groups: the menu of columns, the list of groups, the labels on
// the map, and the cards.
{
  const { change, data, element, map, state } = explore;
  const [menu, scale, list, showAll] = ["select", ".scale", ".groups", "[data-action=all]"].map((selector) => map.root.querySelector(selector));
  const FEW_GROUPS = 12; // up to which the list has room for whole names
  const CARDS = "main :is(.card, tr)[data-group]";

  const columns = [...explore.colouringColumns].sort((one, other) => one.label.localeCompare(other.label, "en", { numeric: true }));
  menu.append(...columns.map((column, place) => new Option(column.label, place)));
  if (data.rows.omitted) {
    menu.append(Object.assign(new Option(`(${explore.counted(data.rows.omitted, "more column")}: no room in this file)`), { disabled: true }));
  }
  menu.addEventListener("change", () => change({ column: columns[menu.value] ?? null }));
  explore.watch(["column"], () => {
    const { column } = state;
    scale.replaceChildren(...(column ? [element("b", "", column.label), ...explore.colouring(state).key] : []));
    map.root.classList.toggle("by-column", column !== null);
  });

  const entry = (key, place) => {
    const group = state.level.byNumber.get(key);
    const title = group ? `${key} · ${state.level.k <= FEW_GROUPS ? group.name : group.short}` : explore.groupTitle(state.level, key);
    const tick = Object.assign(element("input"), { type: "checkbox" });
    tick.setAttribute("aria-label", `Show ${title}`);
    tick.addEventListener("change", () => {
      const hidden = new Set(state.hidden);
      if (!hidden.delete(key)) hidden.add(key);
      change({ hidden });
    });
    const button = element("button", "", explore.symbol(explore.colour(key), group ? place : 0), ...explore.breakable(title));
    button.addEventListener("click", () => explore.toggle(key));
    const item = element("li", "", tick, button);
    item.dataset.key = key;
    return item;
  };

  const showHidden = () => {
    for (const item of list.children) {
      const key = Number(item.dataset.key);
      item.firstChild.checked = !state.hidden.has(key);
      item.lastChild.setAttribute("aria-pressed", explore.isIsolated(key));
    }
    for (const card of document.querySelectorAll(CARDS)) {
      const key = Number(card.dataset.group);
      card.classList.toggle("isolated", explore.isIsolated(key));
      card.querySelector(".isolate").setAttribute("aria-pressed", explore.isIsolated(key));
    }
    showAll.hidden = !state.hidden.size;
  };

  const listGroups = () => {
    list.replaceChildren(...explore.allKeys(state.level).map(entry));
    const isShownLevel = (card) => !card.closest("section").querySelector(".of-chosen");
    for (const card of document.querySelectorAll(CARDS)) {
      card.querySelector(".isolate")?.remove();
      const button = element("button", "isolate", "Show on the map");
      button.setAttribute("aria-label", `Show group ${card.dataset.group} on the map`);
      button.hidden = !isShownLevel(card);
      (card.matches("tr") ? card.lastElementChild : card).append(button);
    }
  };

  explore.watch(["level"], listGroups);
  explore.watch(["level", "hidden"], showHidden);
  listGroups();
  showHidden();

  map.root.querySelector(".labels").addEventListener("click", ({ target }) => explore.toggle(Number(target.dataset.key)));
  document.addEventListener("click", ({ target }) => {
    const card = target.closest(CARDS);
    const isSelecting = !target.closest(".isolate") && !getSelection().isCollapsed;
    if (!card || isSelecting || card.querySelector(".isolate").hidden) return;
    explore.toggle(Number(card.dataset.group));
    if (state.hidden.size) explore.goToMap();
  });
}
