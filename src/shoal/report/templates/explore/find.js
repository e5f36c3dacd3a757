// Finds the groups and rows that a query means: by a number, an id, or words in a name or in cells.
{
  const { data, folded, rows, state, unpack } = explore;
  const { index } = data.rows;
  const isId = (column) => column.kind === "name" || column.kind === "id";
  const searched = rows.columns.filter((column) => column.levels);
  const foldedLevels = (column) => (column.folded ??= column.levels.map(folded));

  // The whole number in "1,204", "#1204" or, with its `noun`, "row 1204".
  const numberIn = (query, noun) => {
    const digits = query.match(new RegExp(`^(?:${noun} ?)?#?(\\d[\\d,]*)$`))?.[1];
    return digits === undefined ? NaN : Number(digits.replaceAll(",", ""));
  };

  const rowsWhere = (columns, test) => {
    const isFound = new Uint8Array(rows.count);
    for (const column of columns) {
      const passes = foldedLevels(column).map(test);
      if (!passes.includes(true)) continue;
      unpack(column.values).forEach((level, row) => { if (passes[level]) isFound[row] = 1; });
    }
    return isFound;
  };
  const placesOf = (items, test) => {
    const places = [];
    items.forEach((item, place) => { if (test(item, place)) places.push(place); });
    return places;
  };

  // Rows that the index alone has: by their whole id, by their number, and with every word in their id.
  let indexed;
  const fromIndex = (query, words, number) => {
    if (!index) return { byId: [], byNumber: [], partly: [] };
    indexed ??= {
      names: index.names?.split("\t") ?? [],
      folded: index.names ? folded(index.names).split("\t") : [],
      serials: index.serials ? unpack(index.serials) : [],
      detailed: new Set(rows.numbers),
    };
    const numbers = unpack(index.numbers);
    const serial = Number(query.match(/\d+$/)?.[0]);
    const serialName = (one) => one?.toString().padStart(index.digits, "0").replace(/^/, () => index.prefix);
    const entries = (places) => [...new Set(places)].filter((place) => !indexed.detailed.has(numbers[place])).map((place) => ({
      name: indexed.names[place] ?? serialName(indexed.serials[place]),
      number: numbers[place],
      label: unpack(index.groups)[place],
    }));
    const named = placesOf(indexed.folded, (name) => words.every((word) => name.includes(word)));
    const byId = [
      ...placesOf(indexed.serials, (one) => one === serial && folded(serialName(one)) === query),
      ...named.filter((place) => indexed.folded[place] === query),
    ];
    const byNumber = Number.isNaN(number) ? -1 : numbers.indexOf(number);
    const isExact = new Set([...byId, byNumber]);
    return {
      byId: entries(byId),
      byNumber: entries(byNumber < 0 || byId.includes(byNumber) ? [] : [byNumber]),
      partly: entries(named.filter((place) => !isExact.has(place))),
    };
  };

  // `rows` has the best first. Each is a detailed row's place, or an entry of the index.
  explore.find = (text) => {
    const query = folded(text).trim().replace(/\s+/g, " ");
    const words = query.split(" ");
    const groupNumber = numberIn(query, "group");
    const rowNumber = numberIn(query, "row");
    const isNumber = !Number.isNaN(rowNumber);
    const groups = state.level.groups.filter((group) => (Number.isNaN(groupNumber)
      ? words.every((word) => folded(group.name).includes(word))
      : group.number === groupNumber));

    const others = fromIndex(query, words, rowNumber);
    const byId = placesOf(rowsWhere(searched.filter(isId), (level) => level === query), Boolean);
    const byNumber = placesOf(rows.numbers, (number) => number === rowNumber);
    const exact = [...new Set([...byId, ...others.byId, ...byNumber, ...others.byNumber])];
    if (isNumber && exact.length) return { words, groups, rows: exact, exact: exact.length };

    const holding = words.map((word) => rowsWhere(searched, (level) => level.includes(word)));
    const partly = placesOf(holding[0], (_, row) => holding.every((isFound) => isFound[row]));
    return { words, groups, rows: [...new Set([...exact, ...partly]), ...others.partly], exact: exact.length };
  };
}
