// Downloads the model, and starts it in workers on the first backend that works.

const MOST_THREADS = 4; // a phone's other cores are slow ones
const LIGHT_GMACS = 2; // below it, threads mostly wait for each other, so two workers take turns
const PATIENCE_MS = 3000; // for a service worker, which some browsers accept and never start
const TITLES = { webgpu: "WebGPU", wasm: "WASM" };

/** Reloads the page, once, if the service worker can give it threads. */
export async function allowThreads() {
  try {
    const hasTried = sessionStorage.getItem("reloaded");
    sessionStorage.removeItem("reloaded");
    if (crossOriginIsolated || hasTried) return;
    await navigator.serviceWorker.register("isolate.js");
    await Promise.race([navigator.serviceWorker.ready, new Promise((_, giveUp) => setTimeout(giveUp, PATIENCE_MS))]);
    sessionStorage.setItem("reloaded", "yes");
    location.reload();
    await new Promise(() => {});
  } catch {
    // Private windows and plain HTTP have no service workers. One thread will do.
  }
}

export async function fetched(name) {
  const response = await fetch(name).catch(() => null);
  if (!response?.ok) throw new Error(`${name} could not be downloaded. Check the connection, and reload.`);
  return response;
}

/** `onProgress` gets the bytes so far, and the total. */
export async function startEngine(model, onProgress) {
  const backends = await usableBackends(model);
  const count = { done: 0, total: 0 };
  const download = (packed) => unpacked(packed, count, onProgress);
  const shared = Promise.all([download(model.network), download(model.probe.picture)]);
  for (const backend of backends) {
    const [[network, picture], binary] = await Promise.all([shared, download(model.backends[backend].binary)]);
    const cores = backend === "wasm" ? Math.min(MOST_THREADS, navigator.hardwareConcurrency) : 1;
    const lanes = cores > 1 && model.gmacs < LIGHT_GMACS ? 2 : 1;
    const threads = crossOriginIsolated ? Math.floor(cores / lanes) : 1;
    const workers = Array.from({ length: lanes }, () => new Worker("worker.js", { type: "module" }));
    const asks = workers.map(inTurn);
    try {
      await Promise.all(asks.map((ask) => ask("start", { model, backend, threads, network, binary, picture })));
    } catch (error) {
      for (const worker of workers) worker.terminate();
      if (backend !== backends.at(-1)) continue;
      throw new Error(`This browser cannot run the model: ${error.message}`);
    }
    let jobs = 0;
    return {
      title: TITLES[backend] + (lanes * threads > 1 ? `, ${lanes * threads} threads` : ""),
      hasGpu: backend === "webgpu",
      lanes,
      segment: (job) => asks[jobs++ % lanes]("segment", job, [job.rgba.buffer]),
    };
  }
}

async function usableBackends(model) {
  const all = Object.keys(model.backends);
  const asked = new URLSearchParams(location.search).get("backend");
  if (all.includes(asked)) return all.slice(all.indexOf(asked));
  const adapter = await navigator.gpu?.requestAdapter().catch(() => null);
  return adapter && !adapter.info?.isFallbackAdapter ? all : ["wasm"];
}

async function unpacked({ pieces, bytes }, count, onProgress) {
  count.total += bytes;
  const chunks = [];
  for (const piece of pieces) {
    const reader = (await fetched(piece)).body.getReader();
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      chunks.push(read.value);
      count.done += read.value.length;
      onProgress(count.done, count.total);
    }
  }
  const plain = new Blob(chunks).stream().pipeThrough(new DecompressionStream("gzip"));
  const whole = await new Response(plain).arrayBuffer().catch(() => null);
  if (!whole) throw new Error("The model's files are damaged. Reload, or copy the site to its host again.");
  return new Uint8Array(whole);
}

/** Calls the worker's functions, one at a time. */
function inTurn(worker) {
  let last = Promise.resolve();
  return (name, job, transfer) => {
    const send = (resolve, reject) => {
      worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data.result));
      worker.onerror = (event) => reject(new Error(event.message ?? "its worker did not start"));
      worker.postMessage({ name, job }, transfer);
    };
    const answer = last.then(() => new Promise(send));
    last = answer.catch(() => {});
    return answer;
  };
}
