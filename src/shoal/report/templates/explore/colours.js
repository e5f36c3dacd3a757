// The colours of the map's points: by group or by a column, with the key that explains them.
{
  const { data, element, rows, unpack, valueText } = explore;
  const MOST_LEVELS = 12; // that get a colour each; the others share one
  const FEW_NUMBERS = 7; // up to which each value is listed
  const SHADES = 64;
  const BLANK = "#d5d9de";
  // Yellow through green to purple, ever darker, so that the order survives colour blindness and grey print.
  const RAMP = [[240, 205, 40], [110, 195, 85], [35, 155, 135], [50, 100, 140], [65, 15, 95]];
  // They begin otherwise than the groups' colours, which mean something else on the same page.
  const LEVEL_COLOURS = ["#2B3A55", "#EE7733", "#33BBEE", "#CC3311", "#117733", "#EE3377", "#CCBB44", "#7755DD", "#88CC88", "#885522", "#FFAABB", "#008899"];

  const hex = (channels) => `#${channels.map((channel) => Math.round(channel).toString(16).padStart(2, "0")).join("")}`;
  explore.channelsOf = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  explore.paler = (colour) => hex(explore.channelsOf(colour).map((channel) => 255 - 0.32 * (255 - channel)));

  const shade = (share) => {
    const at = share * (RAMP.length - 1);
    const low = Math.min(Math.floor(at), RAMP.length - 2);
    return hex(RAMP[low].map((channel, place) => channel + (at - low) * (RAMP[low + 1][place] - channel)));
  };
  const shades = (count) => Array.from({ length: count }, (_, place) => shade(count > 1 ? place / (count - 1) : 0.5));
  const keyOf = (entries) => entries.map(([text, colour, shape]) => element("span", "entry", explore.symbol(colour, shape), text));
  const isBlank = (column, value) => (column.levels ? value < 0 : Number.isNaN(value));

  // A colour for each of the `listed` values.
  const byValue = (column, listed, colours, hasShapes) => {
    const places = new Map(listed.map((value, place) => [value, place]));
    const other = listed.length;
    const blank = other + 1;
    const codes = Uint8Array.from(unpack(column.values), (value) => (isBlank(column, value) ? blank : places.get(value) ?? other));
    const palette = [...colours.slice(0, listed.length), data.grey, BLANK];
    const texts = [...listed.map((value) => valueText(column, value).slice(0, 60)), "others", "blank"];
    const shapes = hasShapes ? listed.length : 0;
    const entries = texts.map((text, code) => [text, palette[code], code < shapes ? code : 0]).filter((_, code) => codes.includes(code));
    return { codes, palette, shapes, key: keyOf(entries) };
  };

  // A shade for each rank, so that a few extreme values don't leave all the others alike.
  const byRank = (column, sorted) => {
    const countUnder = (value, orEqual) => {
      let [low, high] = [0, sorted.length];
      while (low < high) {
        const middle = (low + high) >> 1;
        if (sorted[middle] < value || (orEqual && sorted[middle] === value)) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    const rank = (value) => countUnder(value, false) + countUnder(value, true);
    const [least, most] = [rank(sorted[0]), rank(sorted.at(-1))];
    const shareOf = (value) => (rank(value) - least) / (most - least);
    const codes = Uint8Array.from(unpack(column.values), (value) => (Number.isNaN(value) ? SHADES : Math.round((SHADES - 1) * shareOf(value))));
    const palette = [...shades(SHADES), BLANK];
    const steps = new Set([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1].map((share) => sorted[Math.round(share * (sorted.length - 1))]));
    const entries = [...steps].map((value) => [valueText(column, value), shade(shareOf(value))]);
    return { codes, palette, shapes: 0, key: keyOf(codes.includes(SHADES) ? [...entries, ["blank", BLANK]] : entries) };
  };

  const byColumn = (column) => {
    const values = unpack(column.values);
    if (column.kind === "ordered") return byValue(column, [...column.levels.keys()], shades(column.levels.length), false);
    if (column.levels) {
      const counts = new Uint32Array(column.levels.length);
      for (const level of values) if (level >= 0) counts[level] += 1;
      const commonest = [...counts.keys()].sort((one, other) => counts[other] - counts[one]);
      return byValue(column, commonest.slice(0, MOST_LEVELS), LEVEL_COLOURS, true);
    }
    const sorted = values.filter((value) => !Number.isNaN(value)).sort();
    const distinct = [...new Set(sorted)];
    return distinct.length <= FEW_NUMBERS ? byValue(column, distinct, shades(distinct.length), false) : byRank(column, sorted);
  };

  const byGroup = (level) => {
    const keys = explore.allKeys(level);
    const places = new Map(keys.map((key, place) => [key, place]));
    const codes = Uint8Array.from(explore.keys(level), (key) => places.get(key));
    return { codes, palette: keys.map(explore.colour), shapes: level.groups.length, key: [] };
  };

  // `codes` has each row's place in `palette`. The first `shapes` places also differ in shape.
  explore.colouring = ({ level, column }) => (column ? (column.colouring ??= byColumn(column)) : (level.colouring ??= byGroup(level)));

  // Ids and texts that hardly repeat would give every row the colour of "others".
  explore.colouringColumns = rows.columns.filter((column) =>
    column.kind !== "name" && (!["id", "text"].includes(column.kind) || column.levels.length <= 0.9 * rows.count));
}
