// A copy of one picture, kept until its labels come, so that the two are drawn together.

const LONGEST = { photo: 4096, video: 1920 };
const EVENNESS = 0.7; // the least gap between frames, as a share of an even one
const LONGEST_GAP_MS = 100; // a frame's time includes any in which a phone had suspended the page

export function newCanvas(options) {
  return document.createElement("canvas").getContext("2d", options);
}

/** Setting a canvas's size clears it and takes new memory, even if the size is the same. */
export function sized(context, { width, height }) {
  if (context.canvas.width !== width || context.canvas.height !== height) {
    Object.assign(context.canvas, { width, height });
  }
  return context;
}

export function copy(picture, context, size) {
  sized(context, size).globalCompositeOperation = "copy";
  context.drawImage(picture, 0, 0, size.width, size.height);
  context.globalCompositeOperation = "source-over";
  return context.canvas;
}

/** The source's frames with their labels, in order. The next goes to the engine before one is given out. */
export async function* segmented(source, input, engine, isWanted) {
  const lanes = source.isStill ? 1 : engine.lanes;
  const frames = Array.from({ length: lanes + 1 }, () => new Frame());
  let [taken, turn, gapMs] = [0, Promise.resolve(), 0];
  const take = async () => {
    const frame = frames[taken++ % frames.length];
    const ready = turn.then(() => source.newFrame?.());
    // Otherwise frames would come in pairs, and look no smoother than half as many.
    turn = lanes > 1 ? ready.then(() => new Promise((resolve) => setTimeout(resolve, gapMs))) : ready;
    await ready;
    return isWanted() ? frame.take(source, input, engine) : null;
  };
  const coming = Array.from({ length: lanes }, take);
  while (coming.length) {
    const frame = await coming.shift();
    if (!isWanted()) return;
    gapMs = Math.min(LONGEST_GAP_MS, (EVENNESS * frame.result.networkMs) / lanes);
    if (!source.isStill) coming.push(take());
    yield frame;
  }
}

class Frame {
  #whole = newCanvas();
  #steps = [];
  #pixels;

  /** Without a GPU, Chromium caches every video frame that is drawn, up to half a gigabyte. */
  async #copyPixels(video, { width, height }) {
    const frame = new VideoFrame(video);
    try {
      const layout = { format: "RGBA" };
      const isPlain = !frame.rotation && !frame.flip && frame.visibleRect.width === width;
      if (!isPlain || frame.allocationSize(layout) !== 4 * width * height) return false;
      if (this.#pixels?.width !== width || this.#pixels.height !== height) this.#pixels = new ImageData(width, height);
      await frame.copyTo(this.#pixels.data, layout);
      sized(this.#whole, this.#pixels).putImageData(this.#pixels, 0, 0);
      return true;
    } finally {
      frame.close();
    }
  }

  /** Scales as scaling.py does, and has the engine segment it. */
  async take(source, input, engine) {
    const began = performance.now();
    const { width, height } = source.size();
    const shrink = Math.min(1, LONGEST[source.isStill ? "photo" : "video"] / Math.max(width, height));
    const size = { width: Math.ceil(width * shrink), height: Math.ceil(height * shrink) };
    const snap = (side) =>
      input.grid *
      Math.max(1, Math.round((side * Math.sqrt((input.width * input.height) / (width * height))) / input.grid));
    const scaled = input.exact
      ? { width: input.width, height: input.height }
      : { width: snap(width), height: snap(height) };
    const isCopied =
      !engine.hasGpu && !source.isStill && (await this.#copyPixels(source.picture, size).catch(() => false));
    this.picture = isCopied ? this.#whole.canvas : copy(source.picture, this.#whole, size);
    if (source.isStill) {
      this.#whole.globalCompositeOperation = "destination-over"; // black behind what is transparent
      this.#whole.fillRect(0, 0, size.width, size.height);
    }
    let small = this.picture;
    for (const [n, factor] of input.halvings.entries()) {
      const side = (key) => (factor > 1 ? Math.min(small[key], factor * scaled[key]) : scaled[key]);
      const step = { width: side("width"), height: side("height") };
      this.#steps[n] ??= newCanvas({ willReadFrequently: false }); // or it would leave the GPU
      if (factor === 1 || step.width !== small.width || step.height !== small.height) {
        small = copy(small, this.#steps[n], step);
      }
    }
    const rgba = this.#steps.at(-1).getImageData(0, 0, scaled.width, scaled.height).data;
    const ownMs = performance.now() - began;
    this.result = await engine.segment({ rgba, scaled, size: source.isStill ? size : scaled });
    this.result.otherMs += ownMs;
    return this;
  }
}
