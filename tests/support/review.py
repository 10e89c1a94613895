"""`turncue review` in headless Chromium. Set SCREENSHOTS to a folder to look at it."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support.commands import BIN

KEYS = {
    "end": "e",
    "hold": "h",
    "interrupt": "i",
    "backchannel": "b",
    "not_addressed": "o",
    "noise": "n",
    "unsure": "u",
}
PATIENCE_MS = 120_000


@contextmanager
def reviewing(*arguments, env=None, cwd=None):
    """The page of `turncue review ARGUMENTS`, at its first case. The command is ended as by Ctrl-C."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    command = [BIN / "turncue", "review", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, env=env, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            with sync_playwright() as driver:
                page, faults = driver.chromium.launch(executable_path=chromium).new_page(), []
                page.set_viewport_size({"width": 1100, "height": 900})
                page.set_default_timeout(PATIENCE_MS)
                page.on("pageerror", lambda error: faults.append(str(error)))
                line = process.stdout.readline()
                assert line.startswith("Review at ")
                page.goto(line.split()[2])
                settle(page)
                yield page
                assert faults == []
        finally:
            process.terminate()
        assert " checked and " in process.stdout.read() and process.wait() == 0


def settle(page):
    expect(page.locator("#case")).to_have_attribute("aria-busy", "false", timeout=PATIENCE_MS)


def shown_case(page):
    """What the server says of it, such as `kind`, `id`, `labelled` and `held_out`. None after the last."""
    if page.locator("#done").is_visible():
        return None
    number = int(page.locator("#place").inner_text().split()[1]) - 1
    return page.request.get(f"{page.url}cases/{number}").json()


def press(page, key):
    page.keyboard.press(key)
    settle(page)


def contrary(case):
    """A verdict that changes the label."""
    if case["kind"] == "pause":
        return "hold" if case["labelled"] == "end" else "end"
    return "interrupt" if case["labelled"] == "backchannel" else "backchannel"


def answer(page, count, choose=contrary):
    """Gives up to `count` verdicts by key, each `choose(case)`. Returns those cases, with their `verdict`."""
    answered = []
    while len(answered) < count and (case := shown_case(page)):
        answered.append(case | {"verdict": choose(case)})
        press(page, KEYS[answered[-1]["verdict"]])
        assert page.get_by_role("alert").is_hidden(), page.get_by_role("alert").inner_text()
    return answered


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"review-{name}.png"), full_page=True)
