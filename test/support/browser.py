"""Opens the browser viewer's page in headless Chromium."""

import contextlib
import io
import os
import re
import shutil
import socket
import time

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

TIMEOUT = float(os.environ.get("SONIC_TEST_TIMEOUT", 90))  # s of wall time
_CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_CHROMIUM_FLAGS = (
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
)
# Software WebGL takes a second for each frame. So the page updates its scene at 4 Hz, and draws only for a screenshot.
_FRAME_LIMIT_SCRIPT = """(() => {
    const callbacks = new Map();
    let callbackCount = 0;
    let isDrawing = false;
    const prototype = WebGL2RenderingContext.prototype;
    for (const name of Object.keys(prototype).filter((name) => /^(draw(Arrays|Elements)|clear$|blit)/.test(name))) {
        const original = prototype[name];
        prototype[name] = function (...values) { if (isDrawing) original.apply(this, values); };
    }
    function runFrame() {
        const dueCallbacks = [...callbacks.values()];
        callbacks.clear();
        for (const callback of dueCallbacks) callback(performance.now());
    }
    window.requestAnimationFrame = (callback) => callbacks.set(++callbackCount, callback) && callbackCount;
    window.cancelAnimationFrame = (id) => callbacks.delete(id);
    window.drawAndHoldFrame = () => {
        window.isFrameHeld = isDrawing = true;
        window.__viserMutable.requestRender();
        runFrame();
        isDrawing = false;
    };
    setInterval(() => window.isFrameHeld || runFrame(), 250);
})()"""
_NODE_POSITION_SCRIPT = """(name) => {
    const node = window.__viserMutable?.nodeRefFromName[name];
    const world = window.__viserMutable?.nodeRefFromName["/world"];
    for (let ancestor = node; ancestor; ancestor = ancestor.parent) if (!ancestor.visible) return null;
    return node && world ? world.worldToLocal(node.getWorldPosition(node.position.clone())).toArray() : null;
}"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_url(output):
    """Return the viewer's URL in a command's `output`, or None."""
    match = re.search(r"Viewer: (http://\S+)", output)
    return match and match[1]


@contextlib.contextmanager
def launch_chromium():
    """Yield a Playwright `Browser`. `make test` installs Chromium, so its absence is a failure."""
    executable = next(filter(None, map(shutil.which, _CHROMIUM_NAMES)), None)
    if executable is None:
        pytest.fail("Chromium is not on PATH. Run scripts/install_test_packages.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=_CHROMIUM_FLAGS, timeout=1000 * TIMEOUT
        )
        try:
            yield browser
        finally:
            browser.close()


class ViewerPage:
    """The viewer in a new tab. Close it, or use it as a context manager.

    Args:
        browser: From `launch_chromium`.
        url: The page's URL.
        size: The viewport's width and height in pixels. Below a width of 600, viser uses its phone layout.

    Attributes:
        page: The Playwright `Page`.
        request_urls: The URL of every request so far.
        errors: The uncaught exceptions and Content-Security-Policy violations so far.
    """

    def __init__(self, browser, url, size=(660, 720)):
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(1000 * TIMEOUT)
        self.page.add_init_script(_FRAME_LIMIT_SCRIPT)
        self.request_urls = []
        self.errors = []
        self.page.on("request", lambda request: self.request_urls.append(request.url))
        self.page.on("pageerror", self._record_exception)
        self.page.on("console", self._record_violation)
        self.page.goto(url)
        # viser's notice about software rendering would cover the page.
        self.page.add_style_tag(content=".mantine-Notifications-root { display: none; }")
        self.page.locator(".sonic-state").wait_for()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _record_exception(self, error):
        if error.name != "EvalError":  # the policy blocks viser's Gaussian splat sorter, which is not used
            self.errors.append(error.stack or error.message)

    def _record_violation(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text[:300])

    def read_text(self):
        """Return the page's visible text."""
        return self.page.inner_text("body")

    def wait_until(self, condition, description="the condition"):
        """Poll until `condition()` is truthy, and return its result."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            result = condition()
            if result:
                return result
            assert time.monotonic() < deadline, f"timed out waiting for {description}\n{self.read_text()}"
            self.page.wait_for_timeout(100)

    def wait_for_text(self, text):
        self.wait_until(lambda: text in self.read_text(), f"the text {text!r}")

    def click_button(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def hold_key_until(self, key, condition):
        """Hold `key` until `condition()` is truthy, and leave it held.

        It is pressed again on each poll, since a page that the machine's load has stalled releases its keys.
        """

        def press_and_check():
            self.page.keyboard.up(key)
            self.page.keyboard.down(key)
            self.page.wait_for_timeout(500)
            return condition()

        self.wait_until(press_and_check, f"the effect of the key {key}")

    def find_input(self, label):
        """Return the locator of the text field, dropdown or checkbox that has `label`."""
        label_element = self.page.locator("label").get_by_text(
            label, exact=True
        )  # not linked to a text field
        return label_element.locator("xpath=ancestor::div[.//input][1]//input[not(@type='hidden')]")

    def select_option(self, label, option):
        """Select `option` in the dropdown that has `label`."""
        self.find_input(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def get_node_position(self, name):
        """Return where the browser draws the scene node `name`, in m in the world frame, or None if it is hidden."""
        return self.page.evaluate(_NODE_POSITION_SCRIPT, name)

    def get_robot_position(self):
        """Return where the browser draws the pelvis, waiting until it does."""
        self.wait_until(lambda: any(self.get_node_position("/world/bodies/1") or ()), "the robot")
        return self.get_node_position("/world/bodies/1")

    def count_triangles(self):
        """Return the number of triangles in the last frame that the page passed to WebGL."""
        return self.page.evaluate("window.__viserTestpoints?.rendererInfo.render.triangles ?? 0")

    def take_screenshot(self):
        """Draw one frame, and return the page as an RGB `PIL.Image`."""
        self.page.evaluate("window.drawAndHoldFrame()")
        image = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        self.page.evaluate("window.isFrameHeld = false")
        return image

    def close(self):
        self.page.context.close()
