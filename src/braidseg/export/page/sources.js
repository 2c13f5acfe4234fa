// A source has a `picture` to draw, its `size()`, and `close()`. A moving one has `newFrame()`.

const CAMERA_FAULTS = {
  NotAllowedError: "The camera was refused. Allow it in the browser's settings for this site",
  NotFoundError: "No camera was found. Connect one",
  NotReadableError: "The camera is in use. Close the program that has it",
};

export async function openCamera(video, facingMode) {
  if (!navigator.mediaDevices) throw new Error("The camera needs an HTTPS address. A photo or a video works here.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode } }).catch((error) => {
    const fault = CAMERA_FAULTS[error.name] ?? "The camera did not start. Try again";
    throw new Error(`${fault}, or open a photo or a video.`);
  });
  const [track] = stream.getVideoTracks();
  video.srcObject = stream;
  const source = await playing(video, () => {
    track.stop();
    video.srcObject = null;
  });
  return { ...source, track, isMirrored: track.getSettings().facingMode === "user" };
}

export async function openFile(video, file) {
  if (file.type.startsWith("image/")) {
    const picture = await readPhoto(file);
    return { picture, isStill: true, size: () => picture, close: () => picture.close() };
  }
  const address = URL.createObjectURL(file);
  video.src = address;
  return playing(video, () => {
    video.removeAttribute("src");
    video.load();
    URL.revokeObjectURL(address);
  }).catch(() => unreadable(file));
}

export function readPhoto(file) {
  // Like training, it takes the file's own values, whatever its colour profile.
  return createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => unreadable(file));
}

function unreadable(file) {
  throw new Error(`This browser cannot read ${file.name}. Try a JPEG, a PNG or an MP4.`);
}

async function playing(video, release) {
  const hasPicture = await video.play().then(
    () => video.videoWidth > 0,
    () => false,
  );
  if (!hasPicture) {
    release();
    throw new Error("The video did not start.");
  }
  let isNew = true;
  let wake, watching;
  const watch = () => {
    watching = video.requestVideoFrameCallback(() => {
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
    close() {
      video.cancelVideoFrameCallback(watching);
      release();
    },
  };
}
