"""The page in a browser: in the Firefox that FIREFOX names, or else in Chromium.

They are skipped where there is no Chromium, unless CHROMIUM names one, as it does in CI.
"""

import os
import re
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from mouse_jax.maze import Maze
from mousehive.api.ui.catalogue import Catalogue
from mousehive.options import UiOptions
from tests.mousehive.web.conftest import serving

PATIENCE = 120_000  # milliseconds, for a compile on a busy machine
OFFLINE = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    firefox, chromium = os.environ.get("FIREFOX"), os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not (firefox or chromium):
        pytest.skip("needs chromium on the PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        if firefox:  # this channel drives a Firefox that is not Playwright's own, by WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox, downloads_path=downloads)
        else:
            yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE, downloads_path=downloads)


@pytest.fixture
def page(browser, server):
    """Fails on a script's error, on anything that the CSP blocks, and on a request to anywhere else."""
    page, faults = browser.new_page(base_url=server.address, reduced_motion="reduce"), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.context.close()
    assert not faults


def ready(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def visit(page, fields):
    page.goto(f"/#{fields}")
    ready(page)


def wait_until(page, is_so):
    deadline = time.monotonic() + PATIENCE / 1000
    while not is_so():
        assert time.monotonic() < deadline, page.evaluate("location.hash")
        page.wait_for_timeout(50)


def expect_address(page, **fields):
    """The page writes its address a moment after a change."""
    holds = (
        "fields => Object.entries(fields).every(([k, v]) => new URLSearchParams(location.hash.slice(1)).get(k) === v)"
    )
    wait_until(page, lambda: page.evaluate(holds, fields))


def offer_only(page, game, *policies):
    """Each of the others would compile for seconds."""
    catalogue = Catalogue(UiOptions()).describe()
    for name, offered in catalogue["games"].items():
        offered["rated"] = policies if name == game else []
    page.route("**/api/catalogue", lambda route: route.fulfill(json=catalogue))


def centre(page, row, column):
    """Of a cell in a drawing of 5x5."""
    box = page.locator("#canvas .cells").bounding_box()
    return box["x"] + box["width"] * (column + 0.5) / 5, box["y"] + box["height"] * (row + 0.5) / 5


def drag(page, first, last):
    page.mouse.move(*centre(page, *first))
    page.mouse.down()
    page.mouse.move(*centre(page, *last), steps=8)
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def type_in(page, label, text):
    expect(page.get_by_label(label)).to_be_visible(timeout=PATIENCE)  # a hidden field would not take the focus
    page.get_by_label(label).focus()
    press(page, "ControlOrMeta+a", *text)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_playing_the_mouse_by_keyboard_survives_bad_input_and_a_reload(page):
    visit(page, "mode=play&game=mouse&policy=random")
    mouse = page.locator("#play [data-id=mouse]")
    expect(page.locator("#play .legend")).to_contain_text("cat")
    expect(page.locator("#play .aim")).to_contain_text("eat every small cheese")
    expect(button(page, "Run Enter")).to_be_disabled()
    press(page, "ArrowUp", "l")
    expect(button(page, "3")).to_be_enabled()
    expect(button(page, "UP")).to_be_disabled()
    press(page, "Enter")
    expect(page.locator("#draft")).to_contain_text("Loop needs a number next")
    button(page, "3").click()
    press(page, "ArrowLeft")
    expect(page.locator("#play .path polyline")).to_have_attribute("points", re.compile(r"^10.5,10.5 .* 7.5,9.5$"))
    press(page, "Enter", "Enter", "ArrowDown")
    expect(mouse).to_have_attribute("data-cell", "9,7")
    expect(page.locator("#play .events")).to_have_text("The mouse ate 4 small cheeses.")
    expect(page.locator("#draft .chip")).to_have_count(1)

    type_in(page, "Seed", "1.5")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Seed must be a whole number")
    expect_address(page, seed="0", moves="0.110.102.2.112", draft="1")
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

    type_in(page, "Seed", "7")
    press(page, "Enter", "ArrowUp")
    expect_address(page, seed="7", draft="0")
    for way_out in "Escape", "Enter":
        page.get_by_label("Index").focus()
        press(page, way_out, "ArrowUp")
    page.locator("[name=rules]").focus()
    press(page, "Escape", "ArrowLeft")
    expect_address(page, index="0", rules=None, draft="0.0.0.2")
    button(page, "New game N").click()
    button(page, "New game N").dispatch_event("click", {"detail": 2})  # Firefox's driver cannot double-click
    ready(page)
    expect_address(page, index="1")


def test_playing_the_hero_and_the_swarm_in_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, "mode=play&game=hive")
    expect(button(page, "NORTH")).to_be_disabled()
    held = []
    page.route("**/api/play", lambda route: held.append(route), times=1)
    button(page, "EAST").click()
    expect(page.locator("#progress")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#play [data-id=hero]")).to_have_attribute("data-cell", "0,1")
    expect(page.locator("#progress")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    visit(page, "mode=play&game=swarm&opponent=random")
    expect(page.locator("#draft")).to_contain_text("marked monster")
    ready(page)
    press(page, "ArrowUp", "s", "ArrowDown")
    expect(page.locator("#play [data-id='monster 0']")).to_have_attribute("data-cell", "4,5")
    expect(page.locator("#play [data-id='monster 2']")).to_have_attribute("data-cell", "8,2")

    background = "getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(background)
    button(page, "Switch between light and dark").click()
    assert page.evaluate(background) != before


def test_watching_a_network_with_its_reasons_beside_another_policy(page, server):
    visit(page, "game=battle&policy=transformer&seed=5")
    request = {"setup": {"game": "battle"}, "policy": "transformer", "seed": 5}
    turn = page.locator("#turn-text")
    expect(page.locator(".actions li")).to_have_count(3)
    expect(page.locator(".changes li").first).to_be_visible()
    expect(page.locator(".heat rect").first).to_be_attached()
    expect(page.locator(".chart rect")).to_have_count(len(server.ask("watch", **request)["turns"]))

    press(page, "ArrowRight", "ArrowRight")
    expect(turn).to_contain_text("Turn 2 of")
    press(page, "ArrowLeft", "x")
    expect(page.locator(".heat rect")).to_have_count(0)
    expect_address(page, turn="1", overlay="off")
    page.reload()
    expect(turn).to_contain_text("Turn 1 of")
    page.get_by_label("Speed").select_option("4")
    type_in(page, "Index", "1")
    page.locator("#toggle").click()  # straight after typing
    press(page, "x")  # which must not pause
    expect(page.locator("#watch .outcome").first).to_be_visible()

    button(page, "Next loss").click()
    expect(page).to_have_url(re.compile(r"index=([2-9]|\d\d)"))
    expect(page.locator(".tag").first).to_have_text(re.compile("defeat|draw"))
    button(page, "Side by side").click()
    expect(page.locator(".pane:visible")).to_have_count(2)
    expect_address(page, versus="tactician")
    page.go_back()
    expect(page.locator(".pane:visible")).to_have_count(1)


def test_a_refused_link_is_kept_and_text_stays_text(page, own_policy):
    visit(page, "policy=<img src=y>")
    expect(page.get_by_role("alert")).to_contain_text("Unknown battle policy '<img src=y>'")
    assert page.evaluate("decodeURI(location.hash)") == "#policy=<img src=y>"
    page.get_by_role("link", name="Open the first page").click()
    expect(page.locator(".pane select").first).to_have_value(own_policy)
    expect(page.locator(".action").first).to_contain_text("DEFEND")
    expect_address(page, seed="3")
    assert page.locator("img").count() == 1  # the logo


def test_drawing_judging_rating_saving_and_opening_a_maze(page, server, downloads):
    def choose_file(name, text):
        page.locator("#file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})

    offer_only(page, "mouse", "random")
    visit(page, "mode=draw&game=mouse&seed=3&drawing=M..../...../...../...../.....")
    verdict, board = page.locator("#verdict"), page.locator("#canvas .board")
    drag(page, (2, 0), (2, 4))
    expect(verdict).to_contain_text("cannot reach row 4, cell 1")
    expect(board.locator(".problem")).to_be_attached()
    press(page, "ArrowLeft", "Space", "ArrowDown", "c")
    expect(page.locator("#cursor-text")).to_have_text("Row 4, cell 4: big cheese.")
    rows = ["M....", ".....", "###.#", "...C.", "....."]
    expect(verdict).to_contain_text("can be played")
    setup = {"game": "mouse", "board": "drawn", "drawing": "\n".join(rows)}
    wins = server.ask("rate", setup=setup, policy="random", seed=3, games=256)["wins"]
    expect(page.locator("#rates li")).to_contain_text(f"{wins} of 256")

    button(page, "Save").click()
    wait_until(page, lambda: any(file.suffix in ("", ".txt") and file.stat().st_size for file in downloads.iterdir()))
    assert [Maze.load(file).rows for file in downloads.iterdir()] == [tuple(rows)]

    choose_file("notes.txt", "<b>not a maze</b>")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: line 1, cell 1: '<'")
    expect_address(page, drawing="/".join(rows))
    choose_file("saved.csv", "\ufeff" + ".,.,.,.,.\r\n" * 5 + ".,.,m,.,.\r\n")
    expect(page.get_by_label("Rows")).to_have_value("6")
    button(page, "Undo").click()
    expect(page.get_by_label("Rows")).to_have_value("5")
    page.get_by_role("link", name="Play it").click()
    expect(page.locator("#play [data-look='still cheese']")).to_have_attribute("data-cell", "3,3")


def test_a_drawing_survives_drags_double_clicks_other_games_and_back(page):
    offer_only(page, "mouse")
    visit(page, "mode=draw&game=mouse&drawing=M#0../...../...../...../.....")
    button(page, "mouse").click()
    drag(page, (0, 0), (0, 4))
    drag(page, (0, 2), (2, 2))
    button(page, "wall").click()
    drag(page, (2, 1), (2, 3))
    page.mouse.dblclick(*centre(page, 4, 4))
    drawing = ".#..M/...../.#0#./...../....#"
    expect_address(page, drawing=drawing)

    button(page, "Hive").click()
    expect(page.locator("#verdict")).to_contain_text("This map can be played")
    button(page, "Mouse").click()
    ready(page)
    drag(page, (1, 0), (1, 4))
    walled_in = drawing.replace(".....", "#####", 1)
    expect_address(page, drawing=walled_in)
    page.go_back()
    page.go_back()
    expect_address(page, game="mouse", drawing=walled_in)

    ready(page)
    button(page, "Play").click()
    expect(page.locator("#refusal")).to_contain_text("The maze is disconnected")
    page.get_by_role("link", name="Edit the drawing").click()
    expect(page.locator("#verdict")).to_contain_text("cannot reach")
    type_in(page, "Rows", "15")
    press(page, "Tab", "1")
    expect_address(page, drawing=walled_in + "/....." * 10)
    press(page, "5", "Enter")
    expect(page.locator("#canvas .numbers text")).to_have_count(30)

    for _ in range(9):
        button(page, "Undo").press("Enter")
    expect_address(page, drawing="M#0../...../...../...../.....")
    expect(button(page, "Undo")).to_be_focused()


def test_a_slow_policy_holds_up_no_other_win_rate(page):
    offer_only(page, "mouse", "random", "random")
    page.route("**/api/rate", lambda _: None, times=1)  # the first is never answered
    visit(page, "mode=draw&game=mouse&drawing=M..../...../###.#/...C./.....")
    for text in "of 256", "starting":
        expect(page.locator("#rates li", has_text=text)).to_have_count(1)


def test_scrubbing_the_slider_fast_ends_on_the_right_turn(page):
    visit(page, "game=battle&policy=tactician")
    rewrites = page.evaluate(
        """() => {
            const replace = history.replaceState.bind(history), slider = document.querySelector("#turn");
            const now = performance.now();
            let rewrites = 0;
            history.replaceState = (...given) => (rewrites++, replace(...given));
            performance.now = () => now;
            for (let move = 0; move < 30; move++) {
                slider.value = move % slider.max;
                slider.dispatchEvent(new Event("input"));
            }
            delete performance.now;
            return rewrites;
        }"""
    )
    assert rewrites <= 1  # browsers refuse a page that rewrites its address for every move
    box = page.locator("#turn").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 12)
    page.mouse.down()
    for share in 1, 0, 1, 0:
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 12, steps=5)
    page.mouse.up()
    press(page, "ArrowRight")
    expect_address(page, turn="1")
    expect(page.locator(".actions li:has-text('played')")).to_contain_text(page.locator(".action .chip").inner_text())


def test_the_page_drops_old_results_when_the_server_stops_and_carries_on_when_it_returns(page):
    offer_only(page, "mouse")
    with serving() as first:
        page.goto(f"{first.address}#mode=draw&game=mouse&drawing=M..../...../...../...../.....")
        expect(page.locator("#verdict")).to_contain_text("can be played")
    page.unroute("**/api/catalogue")
    drag(page, (2, 0), (2, 4))
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#verdict span")).to_have_text("Not checked yet.")
    expect(page.locator("#rates-card")).to_be_hidden()
    with serving(port=first.port):
        expect(page.locator("#verdict")).to_contain_text("cannot reach row 4")
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize(("width", "height"), [(400, 740), (800, 600)])
def test_a_board_and_its_controls_are_in_view_together(page, width, height):
    def expect_in_view(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99, timeout=5000)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    offer_only(page, "mouse")
    page.set_viewport_size({"width": width, "height": height})
    for game in "mouse", "hive", "battle":
        visit(page, f"mode=play&game={game}&policy=random")
        expect_address(page, game=game, index="0")
        expect_in_view("#play .board", "#tokens", "#take-back")
    visit(page, "mode=draw&game=mouse")
    expect_in_view("#tools", "#canvas", "#verdict")
    visit(page, "game=hive&policy=random&versus=random")
    page.locator(".pane").first.locator(".ranked li").last.hover()
    expect_in_view(".pane .board")
