"""The main flows, in Chromium. They are skipped where there is none, unless CHROMIUM names one, as it does in CI."""

import os
import re
import shutil
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from mouse_jax.maze import Maze

PATIENCE = 120_000  # milliseconds, for a compile on a busy machine
OFFLINE = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on the PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    """Fails on a script's error, on anything that the CSP blocks, and on a request to anywhere else."""
    page, faults = browser.new_page(base_url=server.address, reduced_motion="reduce"), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(server.address) or faults.append(request.url))
    yield page
    page.context.close()
    assert not faults


def ready(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def visit(page, fields):
    page.goto(f"/#{fields}")
    ready(page)


def address(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_playing_the_mouse_by_keyboard_survives_bad_input_and_a_reload(page):
    visit(page, "mode=play&game=mouse&policy=random")
    mouse = page.locator("#play [data-id=mouse]")
    expect(page.locator("#play .legend")).to_contain_text("cat")
    press(page, "ArrowUp", "l")
    expect(button(page, "3")).to_be_enabled()
    expect(button(page, "UP")).to_be_disabled()
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("END cannot come next")
    button(page, "3").click()
    press(page, "ArrowLeft")
    expect(page.locator("#play .path polyline")).to_have_attribute("points", re.compile(r"^10.5,10.5 .* 7.5,9.5$"))
    press(page, "Enter", "ArrowDown")
    expect(mouse).to_have_attribute("data-cell", "9,7")
    expect(page.locator("#draft .chip")).to_have_count(1)

    before = address(page)
    page.get_by_label("Seed").fill("-4")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("seed")
    ready(page)
    assert address(page) == before
    page.reload()
    expect(mouse).to_have_attribute("data-cell", "9,7")
    expect(page.locator("#draft .chip")).to_have_count(1)

    ready(page)
    press(page, "h")
    expect(page.locator("#play .path.suggested")).to_be_attached()
    press(page, "h")
    expect(page.locator("#played li")).to_have_count(2)
    press(page, "u", "u")
    expect(mouse).to_have_attribute("data-cell", "10,10")


def test_playing_the_hero_and_the_swarm_in_a_narrow_dark_window(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    visit(page, "mode=play&game=hive")
    expect(button(page, "NORTH")).to_be_disabled()
    held = []
    page.route("**/api/play", lambda route: held.append(route), times=1)
    button(page, "EAST").click()
    expect(page.locator("#progress")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#play [data-id=hero]")).to_have_attribute("data-cell", "0,1")
    expect(page.locator("#progress")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    visit(page, "mode=play&game=swarm&opponent=random")
    expect(page.locator("#draft")).to_contain_text("marked monster")
    ready(page)
    press(page, "ArrowUp", "s", "ArrowDown")
    expect(page.locator("#play [data-id='monster 0']")).to_have_attribute("data-cell", "4,5")
    expect(page.locator("#play [data-id='monster 2']")).to_have_attribute("data-cell", "8,2")

    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    button(page, "Switch between light and dark").click()
    assert page.evaluate(background) != dark


def test_watching_a_network_with_its_reasons_beside_another_policy(page, server):
    visit(page, "game=battle&policy=transformer&seed=5")
    request = {"setup": {"game": "battle"}, "policy": "transformer", "seed": 5}
    turn = page.locator("#turn-text")
    expect(page.locator(".moves li")).to_have_count(3)
    expect(page.locator(".changes li").first).to_be_visible()
    expect(page.locator(".heat rect").first).to_be_attached()
    expect(page.locator(".chart rect")).to_have_count(len(server.ask("watch", **request)["turns"]))

    press(page, "ArrowRight", "ArrowRight")
    expect(turn).to_contain_text("Turn 2 of")
    press(page, "ArrowLeft", "x")
    expect(page.locator(".heat rect")).to_have_count(0)
    page.reload()
    expect(turn).to_contain_text("Turn 1 of")
    page.get_by_label("Speed").select_option("4")
    page.locator("#toggle").click()
    expect(page.locator("#watch .outcome").first).to_be_visible()

    button(page, "Next loss").click()
    expect(page).to_have_url(re.compile(r"index=[1-9]"))
    expect(page.locator(".tag").first).to_have_text(re.compile("defeat|draw"))
    button(page, "Side by side").click()
    expect(page.locator(".pane:visible")).to_have_count(2)
    assert address(page)["versus"] == "tactician"
    page.go_back()
    expect(page.locator(".pane:visible")).to_have_count(1)


def test_the_page_opens_on_the_named_policy_and_text_stays_text(page, own_policy):
    visit(page, "policy=<img src=y>")
    expect(page.get_by_role("alert")).to_contain_text("unknown battle policy '<img src=y>'")
    expect(page.get_by_label("Policy", exact=True)).to_have_value(own_policy)
    expect(page.locator(".action").first).to_contain_text("DEFEND")
    assert address(page)["seed"] == "3"
    assert page.locator("img").count() == 1  # the logo


def test_drawing_judging_rating_saving_and_opening_a_maze(page, server):
    def only_the_random_policy(route):
        offered = route.fetch().json()
        offered["games"]["mouse"]["policies"] = ["random"]  # each of the others would compile for seconds
        route.fulfill(json=offered)

    def choose_file(name, text):
        page.locator("#file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})

    page.route("**/api/catalogue", only_the_random_policy)
    visit(page, "mode=draw&game=mouse&drawing=M..../...../...../...../.....")
    verdict, board = page.locator("#verdict"), page.locator("#canvas .board")
    box = page.locator("#canvas .cells").bounding_box()

    def centre(row, column):
        return box["x"] + box["width"] * (column + 0.5) / 5, box["y"] + box["height"] * (row + 0.5) / 5

    page.mouse.move(*centre(2, 0))
    page.mouse.down()
    page.mouse.move(*centre(2, 4))
    page.mouse.up()
    expect(verdict).to_contain_text("cannot reach row 4, cell 1")
    expect(board.locator(".problem")).to_be_attached()
    press(page, "ArrowLeft", "Space", "ArrowDown", "c")
    rows = ["M....", ".....", "###.#", "...C.", "....."]
    expect(verdict).to_contain_text("can be played")
    setup = {"game": "mouse", "board": "drawn", "drawing": "\n".join(rows)}
    wins = server.ask("rate", setup=setup, policy="random", seed=3, games=256)["wins"]
    expect(page.locator("#rates li")).to_contain_text(f"{wins} of 256")

    with page.expect_download() as download:
        button(page, "Save").click()
    assert Maze.load(download.value.path()).rows == tuple(rows)

    choose_file("notes.txt", "<b>not a maze</b>")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: line 1, cell 1: '<'")
    assert address(page)["drawing"] == "/".join(rows)
    choose_file("saved.csv", "\ufeff" + ".,.,.,.,.\r\n" * 5 + ".,.,m,.,.\r\n")
    expect(page.get_by_label("Rows")).to_have_value("6")
    button(page, "Undo").click()
    expect(page.get_by_label("Rows")).to_have_value("5")
    page.get_by_role("link", name="Play it").click()
    expect(page.locator("#play [data-look='still cheese']")).to_have_attribute("data-cell", "3,3")
