"""The live page and the report in headless Chromium. Set SCREENSHOTS to a folder to look at them."""

import json
import os
import re
import select
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import soundfile
import soxr
from playwright.sync_api import expect, sync_playwright

from support.commands import environment, json_lines, turncue
from support.listening import DIGITS_WAIT_S
from support.server import served
from turncue.corpus.schema import Label, write_rows

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=document.title=1>"
TOKEN = "s/e+cret"
ALLOW, DENY = "--use-fake-ui-for-media-stream", "--deny-permission-prompts"
# Notes every microphone track that the page opens, so that a test can see whether it is really off.
WATCH_TRACKS = """{
  const open = navigator.mediaDevices?.getUserMedia.bind(navigator.mediaDevices);
  window.tracks = [];
  if (open) navigator.mediaDevices.getUserMedia = wanted =>
    open(wanted).then(stream => (tracks.push(...stream.getTracks()), stream));
}"""


@pytest.fixture(scope="module", autouse=True)
def patient():
    expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with served("--workdir", tmp_path_factory.mktemp("work"), env=environment(TURNCUE_TOKEN=TOKEN)) as (_, address):
        yield address


@pytest.fixture(scope="module")
def recording(two_turns, tmp_path_factory):
    soundfile.write(path := tmp_path_factory.mktemp("audio") / "two-turns.wav", two_turns, 16000)
    return path


@contextmanager
def browsing(microphone=None, permission=ALLOW):
    """The microphone says its file over and over."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    flags = [permission, "--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={microphone}"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*flags, "--disable-quic"])
        page, faults = browser.new_page(viewport={"width": 1100, "height": 900}), []
        page.add_init_script(WATCH_TRACKS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        yield page
        assert [fault for fault in faults if not re.search("status of 40[01]|WebSocket connection", fault)] == []


@contextmanager
def relayed(address):
    """Another address for the server, and two events: one cuts its connections, and one makes them lose everything."""
    cut, lossy = threading.Event(), threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(tuple(address.split(":"))) as server:
                other = {server: self.request, self.request: server}
                while not cut.is_set():
                    for side in select.select(list(other), [], [], 0.05)[0]:
                        if not (data := side.recv(65536)):
                            return
                        if not lossy.is_set():
                            other[side].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05]).start()
        try:
            yield f"127.0.0.1:{relay.server_address[1]}", cut, lossy
        finally:
            cut.set()
            relay.shutdown()


def visit(page, address):
    """With the token already entered. Gives the status line."""
    page.goto(f"http://{address}/")
    page.locator("#token").evaluate("(field, token) => field.value = token", TOKEN)
    return page.get_by_role("status")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def play(page, file):
    with page.expect_file_chooser() as chooser:
        press(page, "Play a file")
    chooser.value.set_files(file)


def cells(page, kind):
    return page.get_by_role("cell", name=kind, exact=True)


def expect_events_of_detect(page, *arguments):
    events = json_lines(turncue("detect", "--json", *arguments))[::-1]
    assert events
    rows = [re.compile(rf"^{event['time']:.2f} s{event['type']}.*{event.get('reason', '')}") for event in events]
    expect(page.locator("#events tr")).to_have_text(rows)
    return events


def expect_microphone_off(page):
    expect(page.get_by_role("button", name="Use microphone")).to_be_visible()
    expect(page.get_by_role("status")).not_to_contain_text("Hearing")
    expect(page.locator("#state")).to_have_text("Idle")
    assert set(page.evaluate("tracks.map(track => track.readyState)")) == {"ended"}


def look(page, name):
    for width in (375, 1100):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def test_a_missing_and_a_wrong_token_are_told_apart_and_enter_tries_again(address, recording, tmp_path):
    with browsing(recording) as page:
        hosts, status = set(), page.get_by_role("status")
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        for begin, success in (
            (lambda: press(page, "Use microphone"), "Hearing the microphone"),
            (lambda: play(page, shutil.copy(recording, tmp_path / f"{MARKUP}.wav")), f"{MARKUP}.wav. Decided"),
        ):
            page.goto(f"http://{address}/")
            begin()
            for told, typed in (("needs a token", "wrong"), ("did not accept that token", TOKEN)):
                expect(status).to_contain_text(told)
                expect(page.get_by_label("Token")).to_be_focused()
                look(page, "token")
                page.keyboard.type(typed)
                page.keyboard.press("Enter")
            expect(status).to_contain_text(success)
        assert (page.title(), hosts) == ("turncue", {address})


def test_a_refused_microphone_says_what_to_do(address, recording):
    with browsing(recording, DENY) as page:
        status = visit(page, address)
        press(page, "Use microphone")
        expect(status).to_contain_text("The microphone is blocked. Allow it")
        expect(page.get_by_role("button", name="Use microphone")).to_be_visible()


def test_stopping_turns_the_microphone_off_and_says_so(address, recording):
    with browsing(recording) as page:
        status = visit(page, address)
        page.get_by_role("switch").press("Space")
        press(page, "Use microphone")
        expect(cells(page, "interrupt").first).to_be_visible()
        press(page, "Stop")
        expect(status).to_contain_text("The microphone is off")
        expect(cells(page, "turn_end").first).to_be_visible()
        expect_microphone_off(page)


@pytest.mark.parametrize("told", ["The connection was lost", "The server is not answering"])
def test_a_dead_connection_is_told(address, recording, told):
    with relayed(address) as (relay, cut, lossy), browsing(recording) as page:
        status = visit(page, relay)
        press(page, "Use microphone")
        expect(cells(page, "turn_start").first).to_be_visible()
        (cut if "lost" in told else lossy).set()
        expect(status).to_contain_text(told)
        expect_microphone_off(page)


def test_eagerness_changed_in_mid_stream_is_applied(address, recording, detector):
    with browsing(recording) as page:
        sent, urls = [], []
        page.on("websocket", lambda ws: (urls.append(ws.url), ws.on("framesent", lambda frame: sent.append(frame))))
        status = visit(page, address)
        page.get_by_label("Eagerness").select_option("high")
        press(page, "Use microphone")
        expect(status).to_contain_text("Hearing")
        page.get_by_label("Eagerness").select_option("low")
        expect(cells(page, "turn_end").nth(cells(page, "turn_end").count() + 1)).to_be_visible()
        shown = float(page.get_by_role("row").filter(has_text="turn_end ").first.inner_text().split()[0])
        look(page, "microphone")
    rate = int(parse_qs(urlsplit(urls[0]).query)["sample_rate"][0])
    heard = np.frombuffer(b"".join(frame for frame in sent if isinstance(frame, bytes)), np.float32)
    for eagerness in ("low", "high"):
        with detector.stream(rate, eagerness=eagerness) as stream:
            ends = [round(event.time, 2) for event in stream.push(heard) if event.type == "turn_end"]
        assert (shown in ends) == (eagerness == "low")


def test_the_expected_answer_holds_for_the_microphone_and_for_a_file(address, recording, two_turns, tmp_path):
    soundfile.write(file := tmp_path / "call.wav", two_turns, 16000)
    with browsing(recording) as page:
        said = []
        page.on("websocket", lambda ws: ws.on("framereceived", lambda frame: said.append(json.loads(frame))))
        status = visit(page, address)
        page.get_by_label("Expect").select_option("digits")
        press(page, "Use microphone")
        expect(status).to_contain_text("expecting digits")
        expect(cells(page, "turn_end").nth(1)).to_be_visible()
        waits = [event["time"] - event["end"] for event in said if event["type"] == "turn_end"]
        assert waits[:2] == pytest.approx([DIGITS_WAIT_S] * 2)
        play(page, file)
        expect_events_of_detect(page, file, "--expect", "digits")


def test_a_file_gives_the_events_of_detect_at_any_rate_and_in_any_format(address, two_turns, tmp_path):
    with browsing() as page:
        visit(page, address)
        for number, (name, rate) in enumerate([("a.mp3", 44100), ("b.ogg", 11025), ("c.wav", 8000), ("a.mp3", 44100)]):
            # Each begins at another time, and ends inside its last turn.
            samples = np.pad(two_turns[:-46000], (number % 3 * 3000, 0))
            soundfile.write(file := tmp_path / name, soxr.resample(samples, 16000, rate), rate)
            play(page, file)
            expect_events_of_detect(page, file)


def test_a_file_that_the_browser_cannot_play_still_gives_its_events(address, two_turns, tmp_path):
    soundfile.write(file := tmp_path / "call.au", two_turns, 16000)
    (notes := tmp_path / "notes.txt").write_text("no sound here")
    with browsing() as page:
        status = visit(page, address)
        play(page, file)
        expect(status).to_contain_text("There is no sound, because this browser cannot play it")
        expect_events_of_detect(page, file)
        play(page, notes)
        expect(status).to_contain_text("notes.txt: not an audio file")
        expect(page.locator("#events tr")).to_have_count(0)


def test_a_long_file_can_be_scrolled_and_follows_the_controls(address, two_turns, tmp_path):
    soundfile.write(file := tmp_path / "long.flac", np.tile(two_turns, 8), 16000)
    with browsing() as page:
        status, timeline = visit(page, address), page.get_by_role("region", name="Timeline")
        play(page, file)
        at_medium = expect_events_of_detect(page, file)
        page.get_by_label("Eagerness").select_option("low")
        assert expect_events_of_detect(page, file, "--eagerness", "low") != at_medium

        timeline.click(position={"x": 350, "y": 50})
        page.get_by_role("switch").click()
        expect(status).to_contain_text(re.compile(r"Playing .* agent speaking from [\d.]+ s to the end"))
        since = re.search(r"from ([\d.]+) s", status.inner_text())[1]
        events = expect_events_of_detect(page, file, "--eagerness", "low", "--playback", f"{since}-999")
        assert float(since) >= 4.9 and any(event["type"] == "interrupt" for event in events)
        look(page, "file")

        press(page, "Stop")
        expect(status).to_contain_text("Stopped long.flac")
        pictures = []
        for left in (0, 10**6, 0):
            timeline.evaluate("(strip, left) => strip.scrollTo(left, 0)", left)
            page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
            pictures.append(page.locator("canvas").evaluate("canvas => canvas.toDataURL()"))
        assert pictures[0] == pictures[2] != pictures[1]
        timeline.evaluate("strip => strip.scrollTo(10 ** 6, 0)")
        timeline.click(position={"x": timeline.bounding_box()["width"] - 40, "y": 50})
        expect(status).to_contain_text("Finished long.flac")
        page.get_by_label("Fit to width").check()
        expect(timeline).to_have_js_property("scrollWidth", timeline.evaluate("strip => strip.clientWidth"))
        look(page, "fitted")


def test_a_two_channel_call_asks_which_side_is_the_user(address, two_turns, tmp_path):
    soundfile.write(file := tmp_path / "call.wav", np.stack([np.roll(two_turns, 50000), two_turns], axis=1), 16000)
    with browsing() as page:
        status = visit(page, address)
        play(page, file)
        expect(status).to_contain_text(re.compile("call.wav: .*channel"))
        expect(page.get_by_label("Channels")).to_be_focused()
        look(page, "channels")
        page.get_by_label("Channels").select_option(label="User on the right, agent on the left")
        expect_events_of_detect(page, file, "--user-channel", 1)
        page.get_by_label("Channels").select_option(label="Left only")
        expect_events_of_detect(page, file, "--channel", 0)


def test_the_report_plays_its_mistakes_and_keeps_text_as_text(sample_rows, tmp_path):
    rows = [
        row.model_copy(update={"text": MARKUP, "id": MARKUP + row.id, "source": MARKUP + row.source})
        for row in sample_rows
    ]
    write_rows(rows, tmp_path / "rows.parquet")
    done = turncue("eval", "rows.parquet", "--no-smart-turn", "--report", "report.html", "--clips", 3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with browsing() as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("q")).to_have_text([MARKUP] * 3)
        expect(page.get_by_role("heading", name="By slice")).to_be_visible()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        plays = "async audio => { audio.muted = true; await audio.play(); return audio.duration }"
        assert page.locator("audio").first.evaluate(plays) > 0.3
        look(page, "report")


def test_the_player_of_a_late_mistake_keeps_the_captions_clock(sample_rows, tmp_path):
    turn = next(row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2)
    twice = np.concatenate([np.pad(turn.samples(), (14 * 16000, 48000)), turn.samples()])
    soundfile.write(tmp_path / "late.wav", twice, 16000)
    (tmp_path / "rows.csv").write_text("audio,label\nlate.wav,complete\n")
    assert turncue("eval", "rows.csv", "--no-smart-turn", "--report", "report.html", cwd=tmp_path).returncode == 0
    with browsing() as page:
        page.goto((tmp_path / "report.html").as_uri())
        time = float(re.search(r"at ([\d.]+) s", page.locator(".mistakes").inner_text())[1])
        expect(player := page.locator("audio")).not_to_have_js_property("currentTime", 0)
        assert time > 16 and player.evaluate("audio => audio.currentTime") == pytest.approx(time - 8, abs=0.1)
        assert player.evaluate("audio => audio.duration") > time
        look(page, "late")
