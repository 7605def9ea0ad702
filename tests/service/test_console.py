"""The console, in a real Chromium."""

import re
import shutil

import numpy as np
import pytest

from auxreward import RewardClient
from auxreward.launch import local_server

from .models import model_file, stacks, stock, values_of

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request", lambda request: re.match(r"(blob:)?http://127.0.0.1:", request.url) or faults.append(request.url)
    )
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    store = stock(
        tmp_path_factory.mktemp("store"),
        breakout=[model_file(1), model_file(2)],
        odd=[model_file(3, game=MARKUP, actions=(MARKUP, "NOOP"))],
    )
    with local_server(store.folder) as server:
        yield server


def test_promote_and_roll_back_by_keyboard_need_the_token(page, own_server):
    page.goto(own_server.url)
    promote = page.get_by_role("button", name="Promote breakout@2")
    with RewardClient(own_server.url) as client:
        promote.press("Enter")
        expect(page.locator("#outcome")).to_contain_text("needs the token")
        assert client.resolve("breakout").version == 1
        page.get_by_label("Token").fill(own_server.token)
        promote.press("Enter")
        expect(page.locator("#outcome")).to_have_text("breakout@2 is live.")
        expect(page.get_by_role("heading", name="breakout reward model")).to_be_focused()
        assert client.resolve("breakout").version == 2
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#outcome")).to_have_text("breakout@1 is live.")
        assert client.resolve("breakout").version == 1
    expect(page.locator("#models")).to_contain_text("live rolled back to 1")


def test_the_inspector_opens_at_the_largest_disagreement(page, own_server, tmp_path):
    page.goto(own_server.url)
    expect(page.locator("#summary")).to_contain_text("stacks of the sample")
    np.save(tmp_path / "frames.npy", frames := stacks(200))
    first, second = (values_of(model_file(seed), frames) for seed in (1, 2))
    worst, next_worst = np.argsort(-np.abs(first - second).max(axis=1))[:2]
    page.get_by_label("Frames").set_input_files(tmp_path / "frames.npy")
    expect(page.locator("#summary")).to_contain_text("200 stacks of frames.npy")
    expect(page.locator("#where")).to_contain_text(f"Stack {worst}:")
    expect(page.locator("#values tr").nth(1)).to_have_text(f"NOOP{first[worst, 0]:.3f}{second[worst, 0]:.3f}")
    page.get_by_role("button", name="Next largest").press("Enter")
    expect(page.locator("#where")).to_contain_text(f"Stack {next_worst}:")
    page.get_by_role("slider").press("End")
    expect(page.locator("#where")).to_contain_text("Stack 199:")

    np.save(tmp_path / "last.npy", frames[:2].transpose(0, 2, 3, 1))
    page.get_by_label("Frames").set_input_files(tmp_path / "last.npy")
    expect(page.locator("#summary")).to_contain_text("its shape is (2, 84, 84, 4)")


def test_a_manifests_text_stays_text(page, own_server):
    page.goto(own_server.url)
    expect(page.get_by_role("heading", name="odd")).to_contain_text(f"for {MARKUP}: {MARKUP}, NOOP")
    assert page.locator("img").count() == 0


def test_a_private_server_from_empty_to_busy_to_gone(page, tmp_path):
    with (
        local_server(tmp_path / "store", "--private") as server,
        RewardClient(server.url, token=server.token) as client,
    ):
        page.goto(server.url)
        expect(page.get_by_role("alert")).to_contain_text("needs the token")
        page.get_by_label("Token").fill(server.token)
        page.keyboard.press("Tab")
        expect(page.locator("#models")).to_contain_text("No models yet")
        expect(page.locator("#rate")).to_have_text("0.0", timeout=15_000)
        client.push(model_file(1, game="pong"), "pong")
        client.rewards(stacks(7))
        expect(page.locator("#batch")).to_have_text("7.0")
        expect(page.locator("#summary")).to_contain_text("Choose frames of pong")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
