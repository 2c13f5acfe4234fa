// Draws a frame with its labels. Each view has its own chosen classes.
import { copy, newCanvas, sized } from "./frame.js";
import { drawObject } from "./object.js";

const BLUR_CELLS = 16; // across the shorter side: too few to read a face or a number plate
const MARGINS = 64; // likewise: a mask's edge is seldom exactly the object's
const OPAQUE = [0, 0, 0, 255];

export const HINTS = {
  overlay: "Switch classes on and off.",
  blur: "Choose what to blur. Missed parts stay sharp.",
  replace: "Choose the classes that a picture replaces.",
  object: "Drag the object. Choose what is in front of it.",
};

export class Views {
  current = "overlay";
  place = { x: 0.5, y: 0.55 }; // of the object
  backdrop = sunset();
  #mask = newCanvas();
  #layer = newCanvas();
  #halves = [];
  #pixels = new ImageData(1, 1);

  constructor(canvas, { tints, opacity }) {
    this.stage = canvas.getContext("2d", { alpha: false });
    this.colours = tints.map((tint) => (tint ? [...tint, 255 * opacity] : [0, 0, 0, 0]));
    const background = tints.indexOf(null);
    const things = tints.map((_, id) => (background < 0 ? id === tints.length - 1 : id !== background));
    this.chosen = {
      overlay: tints.map(Boolean),
      blur: [...things],
      replace: tints.map((_, id) => id === Math.max(0, background)),
      object: [...things],
    };
  }

  draw({ picture, result }) {
    const { width, height } = picture;
    const mask = this.#maskOf(result);
    sized(this.stage, picture).drawImage(picture, 0, 0);
    if (this.current === "overlay") return this.stage.drawImage(mask, 0, 0, width, height);
    if (this.current === "object") drawObject(this.stage, this.place);
    copy(mask, this.#layer, picture);
    if (this.current === "blur") this.#widen(Math.ceil(Math.min(width, height) / MARGINS));
    const filling =
      this.current === "blur" ? this.#blurred(picture) : this.current === "replace" ? this.backdrop : picture;
    const scale = Math.max(width / filling.width, height / filling.height);
    const [wide, high] = [scale * filling.width, scale * filling.height];
    this.#layer.globalCompositeOperation = "source-in";
    this.#layer.drawImage(filling, (width - wide) / 2, (height - high) / 2, wide, high);
    this.stage.drawImage(this.#layer.canvas, 0, 0);
  }

  #maskOf({ labels, width, height }) {
    if (this.#pixels.width !== width || this.#pixels.height !== height) this.#pixels = new ImageData(width, height);
    const bytes = this.chosen[this.current].flatMap((isChosen, id) =>
      isChosen ? (this.current === "overlay" ? this.colours[id] : OPAQUE) : [0, 0, 0, 0],
    );
    const palette = new Uint32Array(Uint8Array.from(bytes).buffer);
    const pixels = new Uint32Array(this.#pixels.data.buffer);
    for (let n = 0; n < labels.length; n++) pixels[n] = palette[labels[n]];
    sized(this.#mask, this.#pixels).putImageData(this.#pixels, 0, 0);
    return this.#mask.canvas;
  }

  #widen(margin) {
    for (const step of [margin, -margin]) {
      this.#layer.drawImage(this.#layer.canvas, step, 0);
      this.#layer.drawImage(this.#layer.canvas, 0, step);
    }
  }

  /** By halving and doubling, since Safari's canvas has no filters. */
  #blurred(picture) {
    const sizes = [picture];
    while (sizes.length < 3 || Math.min(sizes.at(-1).width, sizes.at(-1).height) > 1.5 * BLUR_CELLS) {
      sizes.push({ width: Math.ceil(sizes.at(-1).width / 2), height: Math.ceil(sizes.at(-1).height / 2) });
    }
    const down = [...sizes.keys()].slice(1);
    let result = picture;
    for (const n of [...down, ...down.toReversed().slice(1)]) {
      this.#halves[n] ??= newCanvas();
      result = copy(result, this.#halves[n], sizes[n]);
    }
    return result;
  }
}

function sunset() {
  const context = sized(newCanvas(), { width: 256, height: 256 });
  const sky = context.createLinearGradient(0, 0, 0, 256);
  for (const [n, colour] of ["#1b1f6b", "#c94b8c", "#ffb35c"].entries()) sky.addColorStop(n / 2, colour);
  context.fillStyle = sky;
  context.fillRect(0, 0, 256, 256);
  return context.canvas;
}
