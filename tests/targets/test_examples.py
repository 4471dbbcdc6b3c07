"""The CMake project and the web page, used as their instructions say."""

import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from emulators import need
from mnist_networks import MNIST_FOLDER, needs_mnist

EXAMPLES = Path(__file__).parents[2] / "examples"
QUIET_BROWSER = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=760,640"
)
# Strokes, in pixels from the middle of the pad. The 1 is small and in a corner.
DRAWINGS = {
    "0": [[(round(55 * np.sin(t)), round(-90 * np.cos(t))) for t in np.linspace(0, 2 * np.pi, 14)]],
    "1": [[(-90, -120), (-96, -50)]],
    "4": [[(-40, -90), (-60, 10), (60, 10)], [(35, -90), (30, 100)]],
    "7": [[(-60, -80), (60, -80), (20, 0), (-15, 100)]],
    "3": [[(-50, -75), (0, -95), (45, -65), (35, -25), (-10, -5), (45, 20), (50, 65), (0, 95), (-55, 75)]],
}


def test_the_cmake_project_exports_builds_and_runs(folder):
    cmake, command = need("cmake", "cmake"), Path(sys.executable).with_name("tinsmith")
    settings = [f"-DMODEL={folder / 'dense.onnx'}", f"-DTINSMITH={command}", "-DMODEL_OPTIONS=--threads;2"]
    subprocess.run([cmake, "-S", EXAMPLES / "cmake", "-B", "build", *settings], check=True)
    subprocess.run([cmake, "--build", "build"], check=True)
    np.array([-1, 0, 2], np.float32).tofile("input.raw")
    assert subprocess.check_output(["build/predict", "input.raw"]) == b"1 9\n"
    assert subprocess.run(["build/predict", "dense.onnx"]).returncode == 1


@pytest.fixture
def browser(folder):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium", "chromium")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in (*QUIET_BROWSER.split(), *as_root, f"--user-data-dir={folder / 'profile'}"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver", "chromium-driver"))) as driver:
        yield driver


@pytest.fixture
def address(folder):
    shutil.copytree(EXAMPLES / "web", "web", ignore=shutil.ignore_patterns("*.wasm", "*.tinsmith"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder / "web")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@needs_mnist
def test_the_page_reads_digits_drawn_in_a_browser(browser, address):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.wait import WebDriverWait

    def open_page(expecting):
        browser.get(address)
        WebDriverWait(browser, 30).until(lambda _: expecting in browser.find_element("id", "status").text)

    open_page(expecting="Run make_model.py")
    subprocess.run([sys.executable, "web/make_model.py", MNIST_FOLDER], check=True)
    open_page(expecting="kB of WebAssembly")
    pad, clear, digit = (browser.find_element("id", name) for name in ("pad", "clear", "digit"))
    for expected, strokes in DRAWINGS.items():
        clear.click()
        assert digit.text == ""
        pointer = ActionChains(browser, duration=0)
        for first, *rest in strokes:
            pointer.move_to_element_with_offset(pad, *first).click_and_hold()
            for point in rest:
                pointer.move_to_element_with_offset(pad, *point)
            pointer.release()
        pointer.perform()
        assert digit.text == expected
    browser.save_screenshot("page.png")
