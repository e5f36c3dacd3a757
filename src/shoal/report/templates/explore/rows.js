// Reads the rows that report/packing.py wrote, and puts their values into words. It also begins
// `explore`, the one global to which the other scripts of this folder add.
window.explore = { data: JSON.parse(document.getElementById("explore-data").textContent) };
{
  const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const DAY = 86400000; // milliseconds
  const digitValues = new Uint8Array(128);
  [...DIGITS].forEach((digit, value) => { digitValues[digit.charCodeAt(0)] = value; });

  const decode = ({ list, count, least, slope, width, digits, missing, decimals = 0 }) => {
    if (list) return Float64Array.from(list, (value) => value ?? NaN);
    const values = new Float64Array(count);
    const scale = Number(`1e${Math.abs(decimals)}`);
    for (let place = 0, at = 0; place < count; place += 1) {
      let code = 0;
      for (const end = at + width; at < end; at += 1) code = 64 * code + digitValues[digits.charCodeAt(at)];
      const steps = least + slope * place + code;
      values[place] = steps === missing ? NaN : decimals < 0 ? steps * scale : steps / scale;
    }
    return values;
  };

  // Packed numbers as an array, which is made when it is first wanted.
  explore.unpack = (packed) => (packed.unpacked ??= decode(packed));

  explore.element = (tag, className, ...children) => {
    const made = document.createElement(tag);
    if (className) made.className = className;
    if (tag === "button") made.type = "button";
    made.append(...children); // Strings become text, never markup.
    return made;
  };

  // A name's parts, with leave to break a line after each underscore.
  explore.breakable = (text) => text.split(/(?<=_)/).flatMap((part, place) => (place ? [explore.element("wbr"), part] : [part]));

  explore.numeral = (value) => {
    const size = Math.abs(value);
    if (size && (size < 1e-6 || size >= 1e15)) return Number(value.toPrecision(4)).toExponential();
    return value.toLocaleString("en-US", { maximumSignificantDigits: 15, useGrouping: size >= 1e4 });
  };
  explore.counted = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
  explore.percent = (share) => {
    if (share > 0 && share < 0.01) return "<1%";
    return share > 0.99 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
  };

  // A value of a column in the user's units, or "" for a blank.
  explore.valueText = ({ kind, levels, unit }, value) => {
    if (levels) return levels[value] ?? "";
    if (Number.isNaN(value)) return "";
    if (kind === "date") return new Date(value * DAY).toJSON()?.split("T")[0] ?? "";
    const text = explore.numeral(value);
    if (!unit || unit === "%") return text + unit;
    if (/\p{L}$/u.test(unit)) return `${text} ${unit}`;
    return text.replace(/^-?/, (sign) => sign + unit).replace(/\.\d$/, "$&0"); // money
  };

  const { numbers, columns } = explore.data.rows;
  const names = columns.find((column) => column.kind === "name");
  const cell = (column, row) => explore.valueText(column, explore.unpack(column.values)[row]);
  explore.rowTitle = (name, number) => {
    const numbered = `row ${number.toLocaleString("en-US")}`;
    return name ? `${name} (${numbered})` : numbered;
  };

  // The detailed rows, by their place among those.
  explore.rows = {
    count: numbers.count,
    numbers: explore.unpack(numbers),
    columns,
    cell,
    title: (row) => explore.rowTitle(names && cell(names, row), explore.rows.numbers[row]),
  };
}
