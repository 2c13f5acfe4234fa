"""The site that `export --web` writes and `live` serves, in headless Chromium."""

import http.client
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from browser import (
    CHROMIUM,
    PHONE,
    new_page,
    open_file,
    plain_host,
    shown_labels,
    shown_picture,
    wait_for_frames,
)
from PIL import Image
from playwright.sync_api import expect
from support import SMALLER, cli, refusal, save, train, write_clip

import braidseg
from braidseg.export import site as sites
from braidseg.export import web_runtime
from braidseg.inference.onnx_file import OnnxFile
from braidseg.labels import LabelSet
from braidseg.media.overlay import paint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and shutil.which("npm")), reason="needs chromium and npm"),
]
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def site(toy_export, tmp_path_factory):
    folder, file = tmp_path_factory.mktemp("host"), OnnxFile.read(toy_export)
    labels = LabelSet((*file.spec.labels.names[:-1], MARKUP), file.spec.labels.colours)
    file = replace(file, spec=replace(file.spec, labels=labels, name=MARKUP))
    (folder / "model.onnx").write_bytes(file.to_bytes(fixed=False))
    cli("export", folder / "model.onnx", "--web", folder / "my site")
    return folder / "my site"


@pytest.fixture
def address(site):
    with plain_host(site.parent) as host:
        yield f"{host}my%20site/"


@pytest.fixture
def scene(toy):
    return np.array(Image.open(min((toy / "val/images").iterdir())))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.parametrize("model", ["braid_n", "braid_m", "full"])
def test_the_page_agrees_with_predict(model, scene, tmp_path):
    # A browser's scaling differs by one grey level, which flips the ties of an untrained network.
    words = ["recipe.steps=90", "recipe.crop=[64,64]", "recipe.batch_size=4", "recipe.val_every=90"]
    words += [f"model.{key}={value}" for key, value in SMALLER.get(model, {}).items()]
    run = train(tmp_path / "runs", f"model={model}", "pretrained=false", *words)
    assert "of pixels agree" in cli("export", run, "--web", tmp_path / "site").out
    photos = [
        save(Image.fromarray(scene).resize(size, Image.Resampling.LANCZOS), tmp_path / f"{n}.png")
        for n, size in enumerate([(128, 96), (333, 500), (1400, 900)])
    ]
    cli("predict", run, *photos, "--out", tmp_path / "out", "--backend", "onnxruntime")
    with plain_host(tmp_path / "site") as host, new_page() as page:
        page.goto(host)
        for path in photos:
            open_file(page, path)
            mask = np.array(Image.open(tmp_path / "out/masks" / path.name))
            assert len(np.unique(mask)) > 1 and np.mean(shown_labels(page) == mask) >= 0.99


def test_a_phones_camera_on_a_host_without_headers(address, scene, toy_export):
    with new_page([scene], **PHONE) as page:
        requests = []
        page.context.on("request", lambda request: requests.append((request.method, request.url)))
        page.goto(address)
        expect(page.locator("#status")).to_contain_text("FPS · WASM", timeout=60_000)
        assert page.evaluate("crossOriginIsolated")
        assert np.mean(shown_labels(page) == braidseg.load(toy_export)(scene)) > 0.95
        press(page, "Flip camera")
        wait_for_frames(page, 3)
        assert all(method == "GET" and url.startswith(address) for method, url in requests)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.title() == MARKUP and not page.locator("img").count()
        expect(page.locator("#legend button").last).to_have_text(MARKUP)


def test_each_view_and_the_snapshot(address, scene, toy_export, tmp_path):
    rgb = np.array(Image.fromarray(scene).resize((512, 384)))
    rgb[::2] ^= 4  # fine texture, for the blur to remove
    with new_page() as page:
        page.goto(address)
        open_file(page, save(rgb, tmp_path / "scene.png"))
        labels, spec = shown_labels(page), braidseg.load(toy_export).spec
        assert np.abs(shown_picture(page) - paint(rgb, labels, spec.labels).astype(int)).max() <= 3

        largest = int(np.bincount(labels[150:250, 210:300].ravel()).argmax())
        inside = labels == largest

        def with_only(*chosen):
            for class_id, button in enumerate(page.locator("#legend button").all()):
                if json.loads(button.get_attribute("aria-pressed")) != (class_id in chosen):
                    button.click()
            return shown_picture(page)

        np.testing.assert_equal(with_only(), rgb)

        press(page, "Blur")
        blurred = with_only(largest)
        texture = np.abs(np.diff(blurred.astype(int), axis=0, prepend=0)).max(2)
        assert np.median(texture[inside]) <= 2 and (blurred == rgb).all(2).mean() > 0.1

        press(page, "Replace")
        pink = np.full((9, 9, 3), (255, 0, 255), np.uint8)
        with_only(largest)
        page.locator("#backdrop").set_input_files(save(pink, tmp_path / "pink.png"))
        page.wait_for_timeout(1000)
        np.testing.assert_equal(shown_picture(page), np.where(inside[..., None], pink[0, 0], rgb))

        press(page, "Object")
        in_front, behind = ((with_only(*ids) != rgb).any(2) for ids in ([], [largest]))
        assert (in_front & inside).sum() > 500 and not (behind & inside).any()
        with_only()
        page.locator("#stage").click(position={"x": 5, "y": 5})
        assert (shown_picture(page) != rgb).any(2).nonzero()[1].max() < 128

        with page.expect_download() as download:
            press(page, "Snapshot")
        saved = np.array(Image.open(download.value.path()).convert("RGB"))
        np.testing.assert_equal(saved, shown_picture(page))


def test_faults_get_a_plain_message_and_the_page_goes_on(address, scene, tmp_path):
    with new_page() as page:
        page.goto(address)
        expect(page.locator("#message")).to_contain_text("camera was refused", timeout=60_000)
        for name in ("bad.jpg", "bad.mp4", "notes.txt"):
            (tmp_path / name).write_text("nothing")
            page.locator("#file").set_input_files(tmp_path / name)
            expect(page.locator("#message")).to_contain_text(f"cannot read {name}")
        open_file(page, write_clip(tmp_path / "clip.mp4", [scene] * 30))
        wait_for_frames(page, 5)
        expect(page.locator("#notice")).to_be_hidden()
        page.evaluate(
            """(bytes) => {
                const dataTransfer = new DataTransfer();
                const file = new File([Uint8Array.from(bytes)], "a", { type: "image/png" });
                dataTransfer.items.add(file);
                document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
            }""",
            list(save(scene[:50, :70], tmp_path / "a.png").read_bytes()),
        )
        expect(page.locator("#stage")).to_have_attribute("width", "70")


def test_a_file_opens_under_an_unanswered_prompt_and_survives_a_pause(address, scene, tmp_path):
    with new_page() as page:
        page.add_init_script("navigator.mediaDevices.getUserMedia = () => new Promise(() => {})")
        page.goto(address)
        open_file(page, write_clip(tmp_path / "clip.mp4", [scene] * 30))
        page.evaluate("document.querySelector('video').pause()")
        wait_for_frames(page, 5)
        open_file(page, save(scene, tmp_path / "first.png"))
        press(page, "Blur")
        open_file(page, save(np.zeros((*scene.shape[:2], 4), np.uint8), tmp_path / "clear.png"))
        assert not shown_picture(page).any() and not page.locator("video").count()
        deep = save(scene[..., 0].astype(np.uint16), tmp_path / "deep.png")
        page.locator("#file").set_input_files(deep)
        expect(page.locator("#message")).to_contain_text("16 bits")


def test_a_download_shows_its_progress_and_its_failure(address):
    with new_page(service_workers="block") as page:
        held = []
        page.route("**/network-*", lambda route: held.append(route))
        page.goto(address)
        expect(page.locator("#message")).to_contain_text("Downloading the model", timeout=30_000)
        expect(page.locator("#progress")).to_be_visible()
        held[0].abort()
        expect(page.locator("#message")).to_contain_text("could not be downloaded")


def test_a_backend_that_fails_gives_way_to_wasm(address, scene):
    with new_page([scene]) as page:
        page.goto(f"{address}?backend=webgpu")  # and there is no GPU
        expect(page.locator("#status")).to_contain_text("FPS · WASM", timeout=60_000)


def test_wrong_results_are_not_shown(site, tmp_path):
    manifest = shutil.copytree(site, tmp_path / "site") / "model.json"
    model = json.loads(manifest.read_text())
    model["probe"]["logits"].reverse()
    manifest.write_text(json.dumps(model))
    with plain_host(manifest.parent) as host, new_page() as page:
        page.goto(host)
        expect(page.locator("#message")).to_contain_text("results are wrong", timeout=60_000)


def test_live_serves_its_site_alone_and_only_to_this_machine(toy_export, scene, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    command = [sys.executable, "-m", "braidseg", "live", toy_export]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        cwd=toy_export.parent,
        # A shell's background job ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as live:
        try:
            address = live.stdout.readline().strip()
            with new_page([scene]) as page:
                page.goto(address)
                wait_for_frames(page, 3)

            def status(path, **headers):
                server = http.client.HTTPConnection(address.split("/")[2])
                server.request("GET", path, headers=headers)
                return server.getresponse().status

            assert address.startswith("http://127.0.0.1:") and status("/model.json") == 200
            assert status("/toy.onnx") == status("/../toy.onnx") == 404
            assert status("/model.json", Host="elsewhere.test") == 403
            assert "--port" in refusal("live", toy_export, "--port", address[17:-1])
        finally:
            live.send_signal(signal.SIGINT)
    assert live.returncode == 0


def test_a_site_is_replaced_whole_but_never_a_page_of_the_users(toy_export, tmp_path, monkeypatch):
    monkeypatch.setattr(sites, "PIECE_BYTES", 3 * 10**6)
    cli("export", toy_export, "--web", tmp_path)
    assert max(path.stat().st_size for path in tmp_path.iterdir()) == 3 * 10**6
    with plain_host(tmp_path) as host, new_page() as page:
        page.goto(host)
        page.locator("#open:enabled").wait_for()
    monkeypatch.undo()
    cli("export", toy_export, "--web", tmp_path)
    assert len(list(tmp_path.glob("network-*"))) == 1
    (tmp_path / "index.html").write_text("mine")
    assert "another --web" in refusal("export", toy_export, "--web", tmp_path)


def test_npm_is_needed_once_and_what_it_gives_is_checked(site, toy_export, tmp_path, monkeypatch):
    words = ["export", toy_export, "--web", tmp_path / "site"]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        cli(*words)
        patch.setenv("BRAIDSEG_CACHE", str(tmp_path / "empty"))
        (line,) = refusal(*words).splitlines()
        assert "install Node.js" in line
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(web_runtime, "SHA512", "AAAA")
    assert "hash differs" in refusal(*words) and not list(tmp_path.glob("empty/web/*"))


@pytest.mark.parametrize(
    ("cores", "gmacs", "workers"), [(1, 1, 1), (2, 1, 2), (8, 1, 2), (2, 9, 1)]
)
def test_two_workers_take_turns_on_a_light_network(address, scene, cores, gmacs, workers):
    with new_page([scene], service_workers="block") as page:
        page.add_init_script(
            f"Object.defineProperty(navigator, 'hardwareConcurrency', {{value: {cores}}})"
        )
        page.route("**/model.json", lambda r: r.fulfill(json=r.fetch().json() | {"gmacs": gmacs}))
        page.goto(address)
        wait_for_frames(page, 5)
        assert len(page.workers) == workers


def test_the_page_goes_on_after_a_frame_that_took_an_hour(site, address, scene):
    """As when a phone has suspended it."""
    worker = (site / "worker.js").read_text().replace("now() - before", "now() - before + 3.6e6")
    with new_page([scene], service_workers="block") as page:
        page.route("**/worker.js", lambda r: r.fulfill(body=worker, content_type="text/javascript"))
        page.goto(address)
        wait_for_frames(page, 10)
        assert page.evaluate("last.networkMs") > 3.6e6
