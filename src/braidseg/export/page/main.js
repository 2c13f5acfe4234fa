// Joins the controls, the source, the engine and the views.
import { allowThreads, fetched, startEngine } from "./engine.js";
import { segmented } from "./frame.js";
import { openCamera, openFile, readPhoto } from "./sources.js";
import { HINTS, Views } from "./views.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
let model, engine, views, source, shown;
let facing = "environment";
let choices = 0;

function tell(message) {
  page.notice.hidden = !message;
  page.message.textContent = message;
  page.progress.hidden = true;
}

function showProgress(done, total) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  tell(done < total ? `Downloading the model: ${megabytes(done)} of ${megabytes(total)} MB` : "Starting the model");
  Object.assign(page.progress, { hidden: false, max: total, value: done });
}

/** The last choice wins: a visitor may leave the camera's prompt unanswered, and open a file. */
async function switchTo(open) {
  const choice = ++choices;
  source?.close(); // first, since a phone opens one camera at a time
  source = null;
  page.status.textContent = engine.title;
  page.camera.textContent = "Camera";
  const opened = await open().catch((error) => choice === choices && tell(error.message));
  if (!opened) return;
  if (choice !== choices) return opened.close();
  source = opened;
  if (source.track) {
    page.camera.textContent = "Flip camera";
    source.track.onended = () => tell("The camera has stopped. Press Flip camera to start it again.");
  }
  play(source).catch((error) => opened === source && tell(`The model has stopped: ${error.message}`));
}

async function play(own) {
  let [since, counted, count] = [performance.now(), 0, 0];
  for await (const frame of segmented(own, model.input, engine, () => own === source)) {
    const began = performance.now();
    shown = frame;
    if (++count === 1) tell("");
    draw();
    const now = performance.now();
    frame.result.otherMs += now - began;
    if (own.isStill || now - since > 1000) {
      const rate = (1000 * (count - counted)) / (now - since);
      const speed = own.isStill ? `${Math.round(now - since)} ms` : `${rate.toFixed(rate < 10 ? 1 : 0)} FPS`;
      page.status.textContent = `${speed} · ${engine.title}`;
      [since, counted] = [now, count];
    }
    document.dispatchEvent(new CustomEvent("segmented", { detail: frame.result }));
  }
}

function draw() {
  if (!shown) return;
  views.draw(shown);
  page.stage.style.setProperty("--ratio", page.stage.width / page.stage.height);
  page.stage.classList.toggle("mirrored", Boolean(source?.isMirrored));
  page.stage.hidden = page.snapshot.disabled = false;
}

function showChoices() {
  for (const button of page.views.children) button.ariaPressed = button.value === views.current;
  for (const [id, button] of [...page.legend.children].entries()) button.ariaPressed = views.chosen[views.current][id];
  page.hint.textContent = HINTS[views.current];
  page.choose.hidden = views.current !== "replace";
  draw();
}

function legendButton(name, id) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
  button.style.setProperty("--tint", model.tints[id] ? `rgb(${model.tints[id]})` : "none");
  button.onclick = () => {
    const chosen = views.chosen[views.current];
    chosen[id] = !chosen[id];
    showChoices();
  };
  return button;
}

function onFile(input, use) {
  input.onchange = () => {
    if (input.files[0]) use(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}

function startCamera() {
  if (source?.track?.readyState === "live") facing = facing === "user" ? "environment" : "user";
  tell("Waiting for the camera");
  switchTo(() => openCamera(facing));
}

function saveSnapshot(blob) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: "snapshot.png" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function connectControls() {
  const useFile = (file) => switchTo(() => openFile(file));
  page.camera.onclick = startCamera;
  page.open.onclick = () => page.file.click();
  page.choose.onclick = () => page.backdrop.click();
  page.snapshot.onclick = () => page.stage.toBlob(saveSnapshot);
  page.notice.onclick = () => shown && tell("");
  onFile(page.file, useFile);
  onFile(page.backdrop, async (file) => {
    try {
      views.backdrop = await readPhoto(file);
      tell("");
      draw();
    } catch (error) {
      tell(error.message);
    }
  });
  document.addEventListener("drop", ({ dataTransfer }) => dataTransfer.files[0] && useFile(dataTransfer.files[0]));
  for (const button of page.views.children) {
    button.onclick = () => {
      views.current = button.value;
      showChoices();
    };
  }
  page.stage.onpointerdown = page.stage.onpointermove = ({ buttons, offsetX, offsetY }) => {
    if (!buttons || views.current !== "object") return;
    views.place = { x: offsetX / page.stage.clientWidth, y: offsetY / page.stage.clientHeight };
    draw();
  };
  page.controls.disabled = false;
}

async function start() {
  tell("Starting");
  await allowThreads();
  model = await (await fetched("model.json")).json();
  page.name.textContent = document.title = model.name;
  views = new Views(page.stage, model);
  page.legend.append(...model.classes.map(legendButton));
  showChoices();
  engine = await startEngine(model, showProgress);
  page.status.textContent = engine.title;
  connectControls();
  // A visitor to someone's site is not asked for the camera unprompted.
  if (["127.0.0.1", "localhost"].includes(location.hostname)) startCamera();
  else tell("Press Camera, or open or drop a photo or a video.");
}

// Otherwise a dropped file would replace the page.
for (const kind of ["dragover", "drop"]) document.addEventListener(kind, (event) => event.preventDefault());
start().catch((error) => tell(error.message));
