"""The live page and the report in headless Chromium. Set SCREENSHOTS to a folder to look at them."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from support.commands import environment, turncue
from support.server import served
from turncue.corpus.schema import write_rows

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=document.title=1>"


@contextmanager
def browsing(microphone=None):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream", "--disable-quic"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=[*flags, f"--use-file-for-fake-audio-capture={microphone}%noloop"]
        )
        page, faults = browser.new_page(viewport={"width": 1100, "height": 900}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        yield page
        assert faults == []


def look(page, name):
    for width in (1100, 375):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def test_the_page_hears_a_microphone_and_a_file_by_keyboard(two_turns, tmp_path):
    soundfile.write(recording := tmp_path / f"{MARKUP}.wav", two_turns, 16000)
    microphone = shutil.copy(recording, tmp_path / "microphone.wav")
    with (
        served("--workdir", tmp_path, env=environment(TURNCUE_TOKEN="s/e+cret")) as (_, address),
        browsing(microphone) as page,
    ):
        hosts = set()
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        page.goto(f"http://{address}/")
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_label("Token")).to_be_focused(timeout=30_000)
        page.keyboard.type("s/e+cret")
        page.get_by_role("button", name="Use microphone").press("Enter")
        expect(page.get_by_role("cell", name="turn_end", exact=True)).to_have_count(2, timeout=60_000)
        look(page, "page")

        page.get_by_role("switch").press("Space")
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Play a file").press("Enter")
        chooser.value.set_files(recording)
        expect(page.get_by_role("cell", name="interrupt", exact=True).first).to_be_visible(timeout=60_000)
        expect(page.get_by_role("status")).to_contain_text(MARKUP)
        assert (page.title(), hosts) == ("turncue", {address})


def test_the_report_plays_its_mistakes_and_keeps_text_as_text(sample_rows, tmp_path):
    rows = [
        row.model_copy(update={"text": MARKUP, "id": MARKUP + row.id, "source": MARKUP + row.source})
        for row in sample_rows
    ]
    write_rows(rows, tmp_path / "rows.parquet")
    assert turncue("eval", "rows.parquet", "--report", "report.html", "--clips", 3, cwd=tmp_path).returncode == 0
    with browsing() as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("q")).to_have_text([MARKUP] * 3)
        expect(page.get_by_role("heading", name="By slice")).to_be_visible()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        plays = "async audio => { audio.muted = true; await audio.play(); return audio.duration }"
        assert page.locator("audio").first.evaluate(plays) > 0.3
        look(page, "report")
