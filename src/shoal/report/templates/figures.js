// Draws the figures, and fits them and the shaded tables to their width: when the page opens, when
// that width changes, and for paper. Plotly wraps no text, so a title and a legend are set as HTML
// above the plot, and labels are wrapped here.
{
  const NARROW = 480; // pixels of figure, under which the type is smaller
  const LABELS_SHARE = 0.45; // of a figure's width, at most
  const LINE = 1.3; // the height of a line in Plotly, in font sizes
  const SMALLEST_TYPE = 9;
  const PAPER = 940; // pixels of height on A4 and Letter. Firefox cuts off a figure that needs more.
  const MOST_PANELS = 3; // A shaded table that would need more shows its colours alone,
  const FEW_GROUPS = 12; // unless it has no more groups than this.

  const pen = document.createElement("canvas").getContext("2d");
  const widthOf = (text, size) => {
    pen.font = `${size}px ${getComputedStyle(document.body).fontFamily}`;
    return pen.measureText(text).width;
  };
  const widest = (texts, size) => Math.max(0, ...[...new Set(texts)].map((text) => widthOf(text, size)));

  // The text that `inert` in plots/style.py escaped, and back.
  const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#123;": "{" };
  const plain = (text) => `${text}`.replace(/<br>/g, " ").replace(/<\/?b>/g, "")
    .replace(/&(amp|lt|gt|#123);/g, (entity) => ENTITIES[entity]);
  const inert = (text) => text.replace(/[&<>{]/g, (sign) => Object.keys(ENTITIES).find((key) => ENTITIES[key] === sign));

  // Lines no wider than `room`. They break between words, or else within one.
  const linesOf = (text, room, size) => {
    const lines = [""];
    for (const word of plain(text).split(/(?<=[ _/])|(?<=[a-z])(?=[A-Z])/)) {
      for (const piece of widthOf(word.trimEnd(), size) > room ? [...word] : [word]) {
        if (lines.at(-1) && widthOf((lines.at(-1) + piece).trimEnd(), size) > room) lines.push("");
        lines[lines.length - 1] += piece;
      }
    }
    return lines.map((line) => inert(line.trimEnd()));
  };

  const element = (tag, className, ...children) => {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  };

  // A list for each group of legend entries.
  const keysOf = (traces) => {
    const keys = new Map();
    for (const trace of traces.filter((one) => one.name && one.showlegend !== false)) {
      const title = plain(trace.legendgrouptitle?.text ?? "");
      if (!keys.has(title)) keys.set(title, element("ul", "key", ...(title ? [element("li", "key-title", title)] : [])));
      const swatch = element("span", trace.mode === "lines" && !trace.fill ? "swatch line" : "swatch");
      swatch.style.setProperty("--colour", [trace.marker?.color ?? trace.line?.color].flat()[0]);
      keys.get(title).append(element("li", "", swatch, plain(trace.name)));
    }
    return [...keys.values()];
  };

  const specification = (plot) => JSON.parse(plot.nextElementSibling.textContent);

  const frame = (plot) => {
    const { data, layout } = specification(plot);
    const script = plot.nextElementSibling;
    const whole = element("figure", "");
    plot.before(whole);
    if (layout.title?.text) whole.append(element("figcaption", "", plain(layout.title.text)));
    whole.append(...(layout.showlegend ? keysOf(data) : []), plot, script);
  };

  // A tooltip for each cell of a heat map, from the names of its rows and columns.
  const addTooltips = (trace) => {
    const { xnames, ynames, cells } = trace.meta;
    trace.hovertext = cells.map((row, down) =>
      row.map((cell, across) => [ynames[down], xnames[across], `<b>${cell}</b>`].filter(Boolean).join("<br>")));
  };

  const fitted = ({ data, layout }, width, tallest) => {
    const isNarrow = width < NARROW;
    Object.assign(layout, { width, showlegend: false, uniformtext: { mode: "hide", minsize: SMALLEST_TYPE } });
    if (layout.title) layout.margin.t = isNarrow ? 12 : 26; // The buttons stand there.
    delete layout.title;
    if (isNarrow) layout.font.size = 11;
    if (isNarrow || matchMedia("(pointer: coarse)").matches) layout.dragmode = false; // A swipe scrolls.
    for (const name of isNarrow ? layout.meta?.unlabelled_if_narrow ?? [] : []) layout[name].showticklabels = false;

    const axes = (letter) => Object.keys(layout).filter((name) => name.startsWith(`${letter}axis`)).map((name) => layout[name]);
    let beside = 0;
    for (const axis of axes("y").filter((one) => one.ticktext && one.showticklabels !== false)) {
      const size = axis.tickfont?.size ?? layout.font.size;
      const labels = axis.ticktext.map((text) => linesOf(text, LABELS_SHARE * width, size));
      axis.ticktext = labels.map((lines) => lines.join("<br>"));
      beside = Math.max(beside, widest(labels.flat().map(plain), size));
      const more = Math.max(...labels.map((lines) => lines.length)) - 1;
      layout.height += more * labels.length * size * LINE;
    }
    layout.height = Math.min(layout.height, tallest);
    for (const [letter, room] of [["x", width - beside - 70], ["y", layout.height - 80]]) {
      for (const { title } of axes(letter).filter((axis) => axis.title?.text)) {
        title.font = { ...title.font, size: layout.font.size };
        title.text = linesOf(title.text, room, layout.font.size).join("<br>");
      }
    }
    for (const trace of data.filter((one) => one.type === "heatmap")) {
      if (trace.meta?.cells) addTooltips(trace);
      if (isNarrow) trace.showscale = false;
    }
    return { data, layout };
  };

  // Of tick labels that collide, keep every second, or every third...
  const thinTicks = (plot) => {
    for (const layer of plot.querySelectorAll("[class$=axislayer-above], .overaxes-above > g")) {
      const labels = [...layer.querySelectorAll("text")];
      labels.forEach((label) => label.removeAttribute("visibility"));
      if (labels.some((label) => /rotate\((?!-?90|0)/.test(label.getAttribute("transform")))) continue;
      const boxes = labels.map((label) => label.getBoundingClientRect());
      // A line's box has room above and below its letters, and none at its ends.
      const isUpright = labels.some((label) => /rotate\(-?90/.test(label.getAttribute("transform")));
      const [across, down] = isUpright ? [-2, 3] : [3, -2];
      const collide = (one, other) =>
        one.left < other.right + across && other.left < one.right + across &&
        one.top < other.bottom + down && other.top < one.bottom + down;
      let step = 1;
      while (boxes.some((box, place) => place >= step && place % step === 0 && collide(box, boxes[place - step]))) step += 1;
      labels.forEach((label, place) => place % step && label.setAttribute("visibility", "hidden"));
    }
  };

  // The picture has the title and the legend within it.
  const download = {
    name: "Download as a picture",
    icon: Plotly.Icons.camera,
    click: (plot) => {
      const { data, layout } = specification(plot);
      Plotly.downloadImage({ data, layout }, { width: 1000, height: layout.height, scale: 2, filename: "figure" });
    },
  };

  // Plotly has drawn by the time that this returns, which printing relies on.
  const draw = (plot) => {
    const width = plot.clientWidth;
    const isNew = !plot._fullLayout;
    const isPrinted = document.body.classList.contains("printing");
    const purpose = `${width} ${isPrinted}`;
    if (!width || (!isNew && plot.dataset.drawnFor === purpose)) return null;
    plot.dataset.drawnFor = purpose;
    const heading = plot.closest("section")?.querySelectorAll("h2, .lead") ?? [];
    const above = [...heading, ...plot.parentElement.children].filter((one) => one !== plot);
    const tallest = isPrinted ? above.reduce((left, one) => left - one.offsetHeight - 10, PAPER) : Infinity;
    const { data, layout } = fitted(specification(plot), width, tallest);
    plot.style.height = `${layout.height}px`;
    const drawn = Plotly.react(plot, data, layout, {
      displaylogo: false,
      displayModeBar: layout.dragmode === false ? false : "hover",
      modeBarButtons: [[download, "zoom2d", "pan2d", "resetScale2d"]],
    });
    if (isNew) plot.on("plotly_afterplot", () => thinTicks(plot));
    thinTicks(plot);
    return drawn;
  };

  // A table of shaded.html. Its labels go above their rows if they don't fit beside them, and its
  // columns are divided among panels, one under the other.
  const fold = (holder) => {
    const [table, ...panels] = holder.children;
    const width = holder.clientWidth;
    const size = parseFloat(getComputedStyle(table).fontSize);
    const texts = (selector) => [...table.querySelectorAll(selector)].map((one) => one.textContent);
    const columns = table.rows[0].cells.length - 1;
    const cell = Math.max(widest(texts("td"), size) + 8, 30);
    const label = widest(texts("tbody th"), size) + 12;
    const isAbove = width < NARROW && label + columns * cell > width;
    const spare = width - columns * cell;
    const beside = isAbove ? 0 : Math.min(label, spare > 0.2 * width ? spare : 0.3 * width);
    const needed = Math.ceil(columns / Math.max(Math.floor((width - beside) / cell + 1e-6), 1));
    const groups = columns - table.querySelectorAll(".overall").length;
    const isWordless = needed > MOST_PANELS && groups > FEW_GROUPS;
    const shown = isWordless ? groups : columns;
    const across = isWordless ? groups : Math.ceil(columns / needed);
    const pitch = (width - beside) / across;
    const step = isWordless ? Math.ceil(1.7 * size / pitch) : 1;

    holder.classList.toggle("above", isAbove);
    holder.classList.toggle("wordless", isWordless);
    holder.classList.toggle("brief", pitch < 5.5 * size);
    holder.style.cssText = `--beside: ${beside}px; --across: ${across}`;
    panels.forEach((panel) => panel.remove());
    for (let first = 0; first < shown; first += across) {
      const panel = first ? holder.appendChild(table.cloneNode(true)) : table;
      const [headings, ...rows] = [...panel.rows].map((row) => [...row.cells].slice(1));
      for (const cells of [headings, ...rows]) {
        cells.forEach((one, place) => {
          one.hidden = place < first || place >= first + across;
          one.title = isWordless && cells !== headings ? `${headings[place].textContent}: ${one.textContent}` : "";
        });
      }
      // A heading spans `step` columns, and the last one takes what is left over.
      headings.forEach((one, place) => {
        one.hidden ||= place % step > 0 || place + step > shown;
        one.colSpan = place + 2 * step > shown ? Math.max(shown - place, 1) : step;
        one.style.gridColumn = `span ${one.colSpan}`;
      });
    }
  };

  const all = (selector) => [...document.querySelectorAll(selector)];

  // Draws what is new on the page, or has changed its width.
  window.drawFigures = async () => {
    // A narrow screen stacks a table's cells, so each needs its own heading.
    for (const cell of all("table.stacks td:not([data-heading])")) {
      cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
    }
    all(".shaded").forEach(fold);
    all(":not(figure) > .figure").forEach(frame);
    document.body.ariaBusy = "true";
    await Promise.all(all(".figure").map(draw));
    document.body.ariaBusy = null;
    document.body.dataset.drawn = "yes";
  };
  drawFigures();

  // A phone's height changes as it scrolls, which calls for no drawing.
  let pageWidth = document.body.clientWidth;
  addEventListener("resize", () => {
    if (document.body.clientWidth !== pageWidth) drawFigures();
    pageWidth = document.body.clientWidth;
  });

  // A plot only knows its width in pixels, so the page takes the paper's width first.
  let opened = [];
  let restoring;
  addEventListener("beforeprint", () => {
    clearTimeout(restoring);
    opened = [...opened, ...all("details:not([open])")];
    opened.forEach((details) => { details.open = true; });
    document.body.classList.add("printing");
    drawFigures();
  });
  // Firefox never finishes printing if the figures are drawn again within this event.
  addEventListener("afterprint", () => {
    restoring = setTimeout(() => {
      opened.splice(0).forEach((details) => { details.open = false; });
      document.body.classList.remove("printing");
      drawFigures();
      dispatchEvent(new Event("resize")); // for the scripts that draw their own figures
    });
  });

  // In a notebook's frame, following a link would load the notebook's own address.
  document.querySelector("nav")?.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!link) return;
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
