"""Makes viewer.png from examples/viewer_tour.py. Needs Chromium on the PATH.

python docs/images/viewer.py
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

TOUR = Path(__file__).resolve().parents[2] / "examples/viewer_tour.py"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    subprocess.run([sys.executable, TOUR], cwd=folder, check=True)
    view = [sys.executable, "-m", "flock", "view", TOUR, "--port", "0", "--no-browser"]
    with subprocess.Popen(view, cwd=folder, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.25)
            page.goto(viewer.stdout.readline().strip())
            page.locator(".runs a").first.click()
            page.locator('[data-step="1"] > summary').click()
            page.locator(".fl-inside").wait_for()
            page.mouse.move(0, 0)
            page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True)
        finally:
            viewer.terminate()
