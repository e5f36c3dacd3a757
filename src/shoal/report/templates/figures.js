const plots = [...document.querySelectorAll(".figure")];
const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
};
// On a phone a plot gives up its side panels, and leaves a swipe to scroll the page.
const compact = (plot, { data, layout }) => {
  const wrap = (text) => text.replace(/(.{1,42})(?: +|$)/g, "$1<br>").replace(/<br>$/, "");
  plot.style.minWidth = `${layout.meta?.least_width ?? 0}px`;
  layout.font.size = 11;
  layout.dragmode = false;
  config.displayModeBar = false;
  if (layout.title) layout.title.font.size = 12;
  for (const title of [layout.title, layout.xaxis?.title, layout.yaxis?.title]) {
    if (title?.text) title.text = wrap(title.text);
  }
  if (layout.showlegend) layout.legend ??= { orientation: "h", y: 0, yref: "container" };
  for (const trace of data) {
    if (trace.type === "heatmap") Object.assign(trace, { showscale: false, textfont: { size: 10 } });
    if (trace.name) trace.name = wrap(trace.name);
  }
};
Promise.all(plots.map((plot) => {
  const figure = JSON.parse(plot.nextElementSibling.textContent);
  if (matchMedia("screen and (max-width: 600px)").matches) compact(plot, figure);
  return Plotly.newPlot(plot, figure.data, figure.layout, config);
})).then(() => { document.body.dataset.drawn = "yes"; });

// A narrow screen stacks a table's cells, so each needs its own heading.
document.querySelectorAll("table.stacks td").forEach((cell) => {
  cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
});

// In a notebook's frame, following a link would load the notebook's own address.
document.querySelectorAll("nav a").forEach((link) => link.addEventListener("click", (event) => {
  event.preventDefault();
  document.querySelector(link.getAttribute("href")).scrollIntoView();
}));

// Paper is narrower than a screen, and a plot only knows its width in pixels.
const fit = (printing) => {
  document.body.classList.toggle("printing", printing);
  plots.forEach((plot) => Plotly.relayout(plot, { width: printing ? plot.clientWidth : null }));
};
addEventListener("beforeprint", () => fit(true));
addEventListener("afterprint", () => fit(false));
