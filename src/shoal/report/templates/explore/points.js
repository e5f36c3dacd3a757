// Paints points straight into a canvas's pixels. That needs no WebGL, takes milliseconds for 100,000
// points, and lets them be painted in a mixed order, so that no group covers another.
{
  // Whether (x, y) is within a shape of about the unit circle's area.
  const SHAPES = [
    (x, y) => Math.hypot(x, y) <= 1,
    (x, y) => Math.max(Math.abs(x), Math.abs(y)) <= 0.88,
    (x, y) => Math.abs(x) + Math.abs(y) <= 1.25,
    (x, y) => y <= 0.85 && Math.abs(x) <= 0.6 * (y + 1.35),
    (x, y) => Math.min(Math.abs(x), Math.abs(y)) <= 0.42 && Math.max(Math.abs(x), Math.abs(y)) <= 1.2,
    (x, y) => y >= -0.85 && Math.abs(x) <= 0.6 * (1.35 - y),
  ];
  const REACH = 1.4; // radii, within which every shape lies
  const SUBPIXELS = [-0.375, -0.125, 0.125, 0.375];

  // A point as a key shows it. The style sheet has the same shapes, in the same order.
  explore.symbol = (colour, shape = 0) => {
    const dot = explore.dot(colour);
    dot.dataset.shape = shape % SHAPES.length;
    return dot;
  };

  // The pixels that a shape touches, as offsets in the image's bytes, and how much it covers of each.
  const stampOf = (isWithin, radius, width) => {
    const reach = Math.ceil(REACH * radius);
    const [offsets, covers] = [[], []];
    for (let y = -reach; y <= reach; y += 1) {
      for (let x = -reach; x <= reach; x += 1) {
        const within = SUBPIXELS.flatMap((down) => SUBPIXELS.filter((across) => isWithin((x + across) / radius, (y + down) / radius)));
        if (!within.length) continue;
        offsets.push(4 * (y * width + x));
        covers.push(within.length / SUBPIXELS.length ** 2);
      }
    }
    return { offsets: Int32Array.from(offsets), covers: Float32Array.from(covers) };
  };

  // Each layer is { rows, radius, opacity, codes, palette, shapes }; without `codes`, all rows have
  // the first colour. `xs` and `ys` are in CSS pixels, of which one is `ratio` of the canvas's.
  explore.paintPoints = (context, ratio, xs, ys, layers) => {
    const { width, height } = context.canvas;
    const image = context.getImageData(0, 0, width, height);
    const bytes = image.data;
    for (const { rows, radius, opacity, codes, palette, shapes } of layers) {
      const reach = Math.ceil(REACH * radius * ratio);
      const stamps = SHAPES.map((shape) => stampOf(shape, radius * ratio, width));
      const styles = palette.map((colour, code) => {
        const [red, green, blue] = explore.channelsOf(colour);
        return { red, green, blue, ...stamps[code < shapes ? code % stamps.length : 0] };
      });
      for (const row of rows) {
        const x = Math.round(xs[row] * ratio);
        const y = Math.round(ys[row] * ratio);
        if (x < reach || y < reach || x >= width - reach || y >= height - reach) continue;
        const { red, green, blue, offsets, covers } = styles[codes ? codes[row] : 0];
        const centre = 4 * (y * width + x);
        for (let pixel = 0; pixel < offsets.length; pixel += 1) {
          const at = centre + offsets[pixel];
          const share = opacity * covers[pixel];
          bytes[at] += share * (red - bytes[at]);
          bytes[at + 1] += share * (green - bytes[at + 1]);
          bytes[at + 2] += share * (blue - bytes[at + 2]);
        }
      }
    }
    context.putImageData(image, 0, 0);
  };
}
