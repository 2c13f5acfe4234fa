// A source has a `picture` to draw, its `size()`, and `close()`. A moving one has `newFrame()`.

const CAMERA_FAULTS = {
  NotAllowedError: "The camera was refused. Allow it in the browser's settings for this site",
  NotFoundError: "No camera was found. Connect one",
  NotReadableError: "The camera is in use. Close the program that has it",
};

export async function openCamera(facingMode) {
  if (!navigator.mediaDevices) throw new Error("The camera needs an HTTPS address. A photo or a video works here.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode } }).catch((error) => {
    const fault = CAMERA_FAULTS[error.name] ?? "The camera did not start. Try again";
    throw new Error(`${fault}, or open a photo or a video.`);
  });
  const [track] = stream.getVideoTracks();
  const source = await playing({ srcObject: stream }, () => track.stop());
  return { ...source, track, isMirrored: track.getSettings().facingMode === "user" };
}

export async function openFile(file) {
  if (file.type.startsWith("image/")) {
    const picture = await readPhoto(file);
    return { picture, isStill: true, size: () => picture, close: () => picture.close() };
  }
  const src = URL.createObjectURL(file);
  return playing({ src }, () => URL.revokeObjectURL(src)).catch((error) => {
    if (error.name !== "NotAllowedError") unreadable(file);
    throw new Error("This browser would not start the video. Turn off power saving, and open it again.");
  });
}

export async function readPhoto(file) {
  const header = new Uint8Array(await file.slice(0, 25).arrayBuffer());
  if (file.type === "image/png" && header[24] === 16) {
    throw new Error(`${file.name} has 16 bits, and a browser keeps only 8. Use braidseg predict for it.`);
  }
  // Like training, it takes the file's own values, whatever its colour profile.
  return createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => unreadable(file));
}

function unreadable(file) {
  throw new Error(`This browser cannot read ${file.name}. Try a JPEG, a PNG or an MP4.`);
}

async function playing(input, release) {
  const video = Object.assign(document.createElement("video"), { muted: true, loop: true, playsInline: true }, input);
  const listening = new AbortController();
  const close = () => {
    listening.abort();
    Object.assign(video, { srcObject: null, src: "" }).remove();
    release();
  };
  document.querySelector("main").append(video);
  try {
    await video.play();
    if (!video.videoWidth) throw new Error("The video has no picture.");
  } catch (error) {
    close();
    throw error;
  }
  // A phone pauses it for a call or a locked screen, and may want a tap before it goes on.
  for (const kind of ["pause", "visibilitychange", "pointerup"]) {
    document.addEventListener(kind, () => video.play().catch(() => {}), { capture: true, signal: listening.signal });
  }
  let isNew = true;
  let wake;
  const watch = () => {
    video.requestVideoFrameCallback(() => {
      isNew = true;
      wake?.();
      watch();
    });
  };
  watch();
  return {
    picture: video,
    size: () => ({ width: video.videoWidth, height: video.videoHeight }),
    /** Waits only if the newest frame has been taken. Those before it are dropped. */
    async newFrame() {
      if (!isNew) {
        await new Promise((resolve) => {
          wake = resolve;
        });
      }
      isNew = false;
    },
    close,
  };
}
