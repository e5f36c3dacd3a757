// Which part of the map is in sight: from the rows' coordinates to pixels, with zoom and the axes' ticks.
{
  const { data, unpack } = explore;
  const { units, titles } = data.map;
  const MARGIN = 18; // pixels around the points
  const MOST_ZOOM = 4096;
  const TICK_SPACING = 90; // pixels, at least

  const axisOf = (packed) => {
    const values = unpack(packed);
    let [least, most] = [Infinity, -Infinity];
    for (const value of values) {
      if (value < least) least = value;
      if (value > most) most = value;
    }
    const middle = least / 2 + most / 2;
    // `scale` is the pixels of one unit, and `centre` the value in the middle of the view.
    return { values, middle, half: most / 2 - least / 2, centre: middle, scale: 1, pixels: new Float32Array(values.length) };
  };
  const [across, up] = [data.map.x, data.map.y].map(axisOf);
  let zoom = 1;

  const view = (explore.view = { width: 0, height: 0, xs: across.pixels, ys: up.pixels });
  view.isZoomed = () => zoom > 1;
  view.isInSight = (row) => view.xs[row] >= 0 && view.xs[row] <= view.width && view.ys[row] >= 0 && view.ys[row] <= view.height;

  const setScales = () => {
    const fitting = (axis, size) => (size / 2 - MARGIN) / axis.half;
    let scales = [fitting(across, view.width), fitting(up, view.height)];
    if (units === "degrees") {
      const stretch = 1 / Math.max(Math.cos((up.middle * Math.PI) / 180), 0.1);
      const scale = Math.min(scales[0], scales[1] / stretch);
      scales = [scale, scale * stretch];
    }
    [across.scale, up.scale] = scales.map((scale) => zoom * (Number.isFinite(scale) ? scale : 100));
    up.scale *= -1;
  };

  // Sets the pixels of every row.
  view.project = (width = view.width, height = view.height) => {
    Object.assign(view, { width, height });
    setScales();
    for (const [axis, size] of [[across, width], [up, height]]) {
      const slack = zoom > 1 ? axis.half : 0;
      axis.centre = Math.max(axis.middle - slack, Math.min(axis.centre, axis.middle + slack));
      const { values, pixels, centre, scale } = axis;
      for (let row = 0; row < values.length; row += 1) pixels[row] = size / 2 + (values[row] - centre) * scale;
    }
  };

  view.pan = (right, down) => {
    across.centre -= right / across.scale;
    up.centre -= down / up.scale;
  };
  // The point at the pixel (x, y) stays where it is.
  view.zoomBy = (factor, x = view.width / 2, y = view.height / 2) => {
    const [right, down] = [x - view.width / 2, y - view.height / 2];
    view.pan(-right, -down);
    zoom = Math.max(1, Math.min(zoom * factor, MOST_ZOOM));
    setScales();
    view.pan(right, down);
  };

  const ticksOf = (axis, size, isLongitude) => {
    const least = TICK_SPACING / Math.abs(axis.scale);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((times) => times * power).find((one) => one >= least);
    const first = Math.ceil((axis.centre - size / 2 / Math.abs(axis.scale)) / step);
    return Array.from({ length: Math.ceil(size / TICK_SPACING) }, (_, place) => {
      const value = (first + place) * step;
      const shown = isLongitude ? 180 - ((((180 - value) % 360) + 360) % 360) : value;
      const text = explore.numeral(Number((isLongitude ? shown.toFixed(8) : shown.toPrecision(12))) + 0);
      return { pixel: size / 2 + (value - axis.centre) * axis.scale, text: units === "degrees" ? `${text}°` : text };
    }).filter(({ pixel }) => pixel >= 0 && pixel <= size);
  };
  // None where the coordinates have no meaning.
  view.ticks = () => ({
    across: units ? ticksOf(across, view.width, units === "degrees") : [],
    up: units && titles[1] ? ticksOf(up, view.height, false) : [],
  });
}
