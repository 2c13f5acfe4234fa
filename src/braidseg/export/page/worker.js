// Runs the network away from the page's own thread.
import { toLabels } from "./labels.js";

const MOST_ERROR = 0.1; // of the probe's logits; int8 rounds differently in each runtime
let ort, session;

async function start({ model, backend, threads, network, binary, picture }) {
  ort = await import(`./${model.backends[backend].script}`);
  Object.assign(ort.env.wasm, { wasmBinary: binary, numThreads: threads });
  ort.env.logLevel = "error";
  session = await ort.InferenceSession.create(network, { executionProviders: [backend], logSeverityLevel: 3 });
  const { data } = await logitsOf(picture, model.input);
  const { places, logits } = model.probe;
  const error = Math.hypot(...places.map((place, n) => data[place] - logits[n]));
  if (!(error <= MOST_ERROR * Math.hypot(...logits))) throw new Error("its results are wrong");
}

async function segment({ rgba, scaled, size }) {
  const began = performance.now();
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
    rgb[to] = rgba[from];
    rgb[to + 1] = rgba[from + 1];
    rgb[to + 2] = rgba[from + 2];
  }
  const before = performance.now();
  const logits = await logitsOf(rgb, scaled);
  const networkMs = performance.now() - before;
  const labels = toLabels(logits.data, logits.dims.slice(1), size);
  return { labels, ...size, networkMs, otherMs: performance.now() - began - networkMs };
}

async function logitsOf(rgb, { height, width }) {
  const image = new ort.Tensor("uint8", rgb, [1, height, width, 3]);
  return (await session.run({ [session.inputNames[0]]: image })).logits;
}

self.onmessage = async ({ data }) => {
  try {
    const result = await { start, segment }[data.name](data.job);
    self.postMessage({ result }, result ? [result.labels.buffer] : []);
  } catch (error) {
    self.postMessage({ error: String(error.message ?? error) });
  }
};
