"""Chromium and Firefox behind one interface, so that each browser test is written once.

Selenium drives both. Its BiDi protocol sets a viewport narrower than a window can be.
"""

import base64
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.wait import WebDriverWait

DESKTOP = (1200, 800)
_PATIENCE = 60  # seconds
_LAYOUT_CHECK = Path(__file__).with_name("report") / "layout_faults.js"
_GATHER_PROBLEMS = """() => {
  const problems = (window.problems = []);
  addEventListener("error", (event) => problems.push(event.message));
  addEventListener("unhandledrejection", (event) => problems.push(`${event.reason}`));
  addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));
  for (const level of ["log", "warn", "error"]) {
    console[level] = (...parts) => problems.push(parts.join(" "));
  }
}"""


def program(*names):
    """The path of the first of `names` that is installed. Without one, a test skips; CI fails."""
    for name in names:
        if path := shutil.which(name):
            return path
    stop = pytest.fail if os.environ.get("SHOAL_TEST_BROWSERS") else pytest.skip
    return stop(f"{names[0]} is not installed")


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium-browser", "google-chrome")
    options.enable_bidi = True
    for flag in (
        "--headless",
        "--no-sandbox",  # CI runs as root.
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--hide-scrollbars",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox", "firefox-esr")
    options.enable_bidi = True
    options.add_argument("-headless")
    for name, value in {
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "ui.useOverlayScrollbars": 1,  # As on a phone, they take no room.
    }.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


BROWSERS = {"chromium": _chromium, "firefox": _firefox}


class Page:
    """A browser's one tab. `driver` is Selenium's, for whatever is not here."""

    def __init__(self, browser):
        self.driver = BROWSERS[browser]()
        self.driver.set_script_timeout(_PATIENCE)
        self.driver.script.add_preload_script(_GATHER_PROBLEMS)
        self._tab = self.driver.current_window_handle

    def open(self, path, width=DESKTOP[0], height=DESKTOP[1], wait=True):
        """Load a local file and, with `wait`, let its figures be drawn."""
        self.driver.get("about:blank")
        self.resize(width, height)
        self.driver.get(Path(path).absolute().as_uri())
        if wait:
            self.wait_for("body[data-drawn]")
        return self

    def resize(self, width, height):
        self.driver.browsing_context.set_viewport(self._tab, {"width": width, "height": height})
        self.wait_until(f"innerWidth === {width}")
        self.settle()

    def settle(self):
        """Wait for the page to react, and for any figures that it then draws again."""
        self.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )
        self.wait_until("!document.querySelector('[aria-busy=true]')")

    def evaluate(self, expression, *arguments):
        """The value of a JavaScript expression, which sees `arguments`. A promise is awaited."""
        return self.driver.execute_script(f"return ({expression})", *arguments)

    def wait_until(self, expression):
        waiting = WebDriverWait(self.driver, _PATIENCE, poll_frequency=0.05)
        return waiting.until(lambda _: self.evaluate(expression), f"never true: {expression}")

    def wait_for(self, selector):
        self.wait_until(f"document.querySelector({selector!r}) !== null")
        return self.find(selector)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """The text of each match that is displayed."""
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])]"
            ".filter((one) => one.checkVisibility()).map((one) => one.textContent.trim())",
            selector,
        )

    def _pointer_on(self, target):
        element = self.find(target) if isinstance(target, str) else target
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        return ActionChains(self.driver, duration=0).move_to_element(element)

    def hover(self, target):
        """Move the mouse to the middle of a selector's first match, or of an element."""
        self._pointer_on(target).perform()
        self.settle()

    def click(self, target):
        self._pointer_on(target).click().perform()
        self.settle()

    def type(self, text):
        """Type into whatever has the focus."""
        ActionChains(self.driver).send_keys(text).perform()
        self.settle()

    def press(self, *keys):
        """Press keys by Selenium's names: "TAB", "ENTER", "ESCAPE", "ARROW_DOWN"..."""
        self.type("".join(getattr(Keys, key) for key in keys))

    def problems(self):
        """Script errors, console messages and requests, since the page was opened."""
        requests = "performance.getEntriesByType('resource').map((entry) => entry.name)"
        return self.evaluate(f"[...window.problems, ...{requests}]")

    def layout_faults(self):
        """A line for each thing that is cut off, overlaps or scrolls sideways."""
        return self.driver.execute_script(_LAYOUT_CHECK.read_text("utf-8"))

    def layout_faults_everywhere(self, path):
        """`layout_faults` on two phones, after a turn of one, on a desktop and on paper."""
        self.open(path, 360, 740)
        self.evaluate("document.querySelectorAll('details').forEach((one) => one.open = true)")
        faults = []
        for size in ((360, 740), (844, 390), (390, 844), DESKTOP):
            self.resize(*size)
            faults += [f"at {size[0]} px: {fault}" for fault in self.layout_faults()]
        # A browser prints as soon as this event's handlers return, so nothing is awaited.
        printed = self.driver.execute_script(
            "dispatchEvent(new Event('beforeprint'));" + _LAYOUT_CHECK.read_text("utf-8")
        )
        return faults + [f"on paper: {fault}" for fault in printed] + self.problems()

    def screenshot(self, path):
        """The whole page as a PNG."""
        picture = self.driver.browsing_context.capture_screenshot(self._tab, origin="document")
        Path(path).write_bytes(base64.b64decode(picture))

    def pdf(self, path):
        """The page printed on A4."""
        options = PrintOptions()
        options.set_page_size(PrintOptions.A4)
        Path(path).write_bytes(base64.b64decode(self.driver.print_page(options)))
