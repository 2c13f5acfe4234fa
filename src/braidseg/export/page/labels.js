// As inference/upsample.py: logits are interpolated only between cells that disagree.

/** The largest class at each pixel, for logits of [classes, rows, columns] resized bilinearly. */
export function toLabels(logits, [classes, rows, columns], { height, width }) {
  const cells = rows * columns;
  const winners = new Uint8Array(cells);
  const best = logits.slice(0, cells);
  for (let id = 1; id < classes; id++) {
    for (let cell = 0, place = id * cells; cell < cells; cell++, place++) {
      if (logits[place] > best[cell]) {
        best[cell] = logits[place];
        winners[cell] = id;
      }
    }
  }
  const labels = new Uint8Array(height * width);
  const [down, across] = [axis(rows, height), axis(columns, width)];
  for (let y = 0; y < height; y++) {
    const [top, bottom, v] = [down.before[y] * columns, down.after[y] * columns, down.share[y]];
    for (let x = 0; x < width; x++) {
      const a = top + across.before[x];
      const b = top + across.after[x];
      const c = bottom + across.before[x];
      const d = bottom + across.after[x];
      let winner = winners[a];
      if (winner !== winners[b] || winner !== winners[c] || winner !== winners[d]) {
        const u = across.share[x];
        for (let id = 0, plane = 0, most = -Infinity; id < classes; id++, plane += cells) {
          const upper = logits[plane + a] * (1 - u) + logits[plane + b] * u;
          const lower = logits[plane + c] * (1 - u) + logits[plane + d] * u;
          const value = upper * (1 - v) + lower * v;
          if (value > most) {
            most = value;
            winner = id;
          }
        }
      }
      labels[y * width + x] = winner;
    }
  }
  return labels;
}

/** For each pixel, the two cells around it, and the share of the second. */
function axis(cells, length) {
  const [before, after, share] = [new Int32Array(length), new Int32Array(length), new Float32Array(length)];
  for (let n = 0; n < length; n++) {
    const place = Math.max(0, ((n + 0.5) * cells) / length - 0.5);
    before[n] = place;
    after[n] = Math.min(cells - 1, before[n] + 1);
    share[n] = place - before[n];
  }
  return { before, after, share };
}
