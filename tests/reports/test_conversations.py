import json
import math
import re

import pytest
from made_up_conversations import conversation
from playwright.sync_api import expect
from support import as_messages, json_lines

LIST = "view=conversations"
HOSTILE = "</script><script>alert(1)</script><!--<img src=x onerror=alert(1)> $script ${x} {{7*7}} a&b=c#d%41\u2028"


def test_search_filter_and_sort(visit, regression):
    page = visit(regression, LIST)
    ids, total = page.locator(".list .id"), page.locator(".total")
    expect(ids).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(ids).to_have_count(100)

    page.get_by_label("System", exact=True).select_option("new")
    page.get_by_label("intent", exact=True).select_option("booking")
    expect(total).to_have_text("20 of 120 conversations")
    for order, first in (("best", "c58"), ("oldest", "c1"), ("newest", "c58"), ("highest:meta.seconds", "c34")):
        page.get_by_label("Sort").select_option(order)
        expect(ids.first).to_have_text(first)
    page.get_by_label("Finding", exact=True).select_option("empty")
    expect(page.locator(".reader")).to_contain_text("No conversation matches")

    page.get_by_role("link", name="Clear filters").click()
    expect(total).to_have_text("120 conversations")
    page.get_by_label("Search").fill('PARCEL17? "answer of old"')
    expect(ids).to_have_text(["c17"])
    expect(page.locator(".chat.open mark")).to_have_text(["Answer of old", "parcel17?"])

    page.get_by_role("link", name="Clear filters").click()
    expect(total).to_have_text("120 conversations")
    page.get_by_label("meta.seconds", exact=True).select_option("14")
    expect(ids).to_have_text(["c2", "c2"])


def test_a_column_of_many_values_is_filtered_by_typing(visit, report_of):
    log = [conversation(n, "bot", ["Hi", f"Hello {n}"], columns={"user": f"u{n}"}) for n in range(250)]
    page = visit(report_of(log), LIST)
    page.get_by_label("Filter by a column").select_option(label="user")
    page.get_by_label("Value of user").fill("u249")
    page.keyboard.press("Enter")
    expect(page.locator(".list .id")).to_have_text(["249"])
    page.locator(".removable").click()
    expect(page.locator(".total")).to_have_text("250 conversations")


def test_a_link_opens_a_pair_side_by_side_with_reasons(visit, regression):
    link = visit(regression, LIST).locator(".chat.open").get_by_label("Link to this conversation").get_attribute("href")
    page = visit(regression, link.removeprefix("#"))
    expect(page.locator(".chat h2")).to_have_text(["c0", "c0"])
    old, new = page.locator(".chat").all()
    expect(old.locator(".bubble")).to_have_text(["Question 0", "Answer of old", "And the parcel0?", "On its way."])
    expect(new.locator(".turn.flagged .why")).to_contain_text("The reply is empty.")
    left, right = (chat.locator(".turn").last.bounding_box() for chat in (old, new))
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    page.goto(f"{regression.as_uri()}#{LIST}&open=gone&time=x&score=y&sort=z&column:no=1")
    expect(page.locator(".reader")).to_contain_text("no such conversation")


def test_the_picture_shows_the_true_angle_and_follows_the_chosen_turn(visit, report_of):
    long = conversation("long", "bot", [f"Turn {n}" for n in range(30)], findings=["off_topic"])
    path = json.loads(long.transcript)["path"]
    page = visit(report_of([long]), LIST)
    expect(page.locator(".path .chosen")).to_contain_text(f"Turn 30 · sk 0.25The real move is {path['angles'][28]}°")
    expect(page.locator(".path")).to_contain_text("Turns 19 to 30 of 30")
    turned = page.locator(".move .arrow.real").get_attribute("transform")
    assert float(re.search(r"rotate\((.*)\)", turned)[1]) == pytest.approx(-path["angles"][28])

    def centre(selector):
        return [float(page.locator(selector).last.get_attribute(axis)) for axis in ("cx", "cy")]

    start, real, predicted = map(centre, ("[aria-label='Turn 29'] circle", ".node.flagged circle", ".expected"))
    before, after, expected = path["points"][28], path["points"][29], path["predicted"][28]
    drawn = math.dist(real, predicted) / math.dist(start, real)
    assert drawn == pytest.approx(math.dist(after, expected) / math.dist(before, after))
    page.get_by_text("Turn 3", exact=True).click()
    expect(page.locator(".path")).to_contain_text("Turns 1 to 12 of 30")


def test_marks_outlive_a_reload_and_are_exported(visit, regression, export):
    page = visit(regression, f"{LIST}&open=new/c3")
    chat = page.locator(".chat.open")
    for label in ("conversation good", "conversation bad", "turn 2 good", "turn 4 bad", "turn 4 bad"):
        chat.get_by_label(f"Mark {label}").click()
    page.reload()
    pressed = page.locator("[aria-pressed=true]").evaluate_all("all => all.map(button => button.ariaLabel)")
    assert pressed == ["Mark conversation bad", "Mark turn 2 good"]
    messages = as_messages(["Question 3", "Answer of new", "And the parcel3?", ""])
    assert json_lines(export(page).read_text("utf-8")) == [
        {"id": "c3#turn-2", "system": "new", "messages": messages[:2], "rating": 1},
        {"id": "c3", "system": "new", "messages": messages, "rating": 0},
    ]
    page.get_by_label("Mark", exact=True).select_option("bad")
    expect(page.locator(".list .entry")).to_have_text([re.compile("c3.*Marked goodMarked bad")])


def test_a_mark_stays_with_its_words_when_the_report_is_written_again(visit, report_of):
    kept = conversation("a", "bot", ["Hi", "Hello"], 0.1)
    page = visit(report_of([kept, conversation("b", "bot", ["Tea?", "Yes"])]), LIST)
    for key in "gjg":
        page.keyboard.press(key)
    expect(page.locator("#export")).to_have_text("Export 2 marks")
    report_of([conversation("b", "bot", ["Tea?", "No"]), kept])
    page.reload()
    expect(page.locator(".list .marked")).to_have_text(["Marked good", ""])


def test_marks_work_where_the_browser_refuses_storage(visit, regression, export):
    refusal = "Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})"
    page = visit(regression, LIST, script=refusal)
    page.keyboard.press("b")
    expect(page.get_by_role("alert")).to_contain_text("Export them before")
    assert [record["id"] for record in json_lines(export(page).read_text("utf-8"))] == ["c0"]


def test_the_keyboard_alone_is_enough(visit, regression):
    page = visit(regression)
    for key in ["Tab"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".total")).to_have_text("20 of 120 conversations")
    for key in "jjkb":
        page.keyboard.press(key)
    expect(page.locator(".list [aria-current]")).to_have_text(re.compile("c3.*Marked bad"))
    page.keyboard.type("/bgj")
    expect(page.locator(".total")).to_have_text("0 of 120 conversations")
    expect(page.locator("#export")).to_have_text("Export 1 mark")
    for key in ["Backspace"] * 3:
        page.keyboard.press(key)
    page.locator(".list .entry").nth(2).press("Enter")
    expect(page.locator(".chat.open h2")).to_be_focused()
    expect(page.locator(".chat.open h2")).to_have_text("c6")


def test_a_phone_in_the_dark(visit, regression):
    page = visit(
        regression, viewport={"width": 360, "height": 700}, color_scheme="dark", is_mobile=True, has_touch=True
    )
    fits = "document.documentElement.scrollWidth <= 360"
    colours = page.evaluate("[getComputedStyle(document.body)].flatMap(style => [style.backgroundColor, style.color])")
    background, text = (sum(map(int, re.findall(r"\d+", colour))) for colour in colours)
    assert background < 100 and text > 600 and page.evaluate(fits)
    page.locator(".button.primary").tap()
    expect(page.locator(".reader")).to_be_hidden()
    page.locator(".list .entry").nth(15).tap()
    expect(page.locator(".chat.open h2")).to_be_in_viewport()
    assert page.evaluate(fits)
    page.locator(".back").tap()
    expect(page.locator(".list .entry").nth(15)).to_be_in_viewport()


def test_log_text_stays_text(visit, report_of, export):
    texts = [HOSTILE + "x", "def f():\n\treturn '\ud800'  # $1"]
    log = [
        conversation(
            HOSTILE, system, [*texts, str(number)], number / 20, ["loops"], {HOSTILE: HOSTILE + str(number % 2)}
        )
        for system in (HOSTILE, "__proto__")
        for number in range(10)
    ]
    page = visit(report_of(log))
    assert HOSTILE in page.locator("h1").text_content()
    page.locator("tbody td a").first.click()
    expect(page.locator(".total")).to_have_text("5 of 20 conversations")
    page.locator(".list .entry").nth(1).click()
    expect(page.locator(".chat .bubble").last).to_have_text("2")
    assert page.locator(".bubble").first.text_content() == texts[0]
    assert (page.locator("script").count(), page.locator("img").count()) == (3, 0)
    page.keyboard.press("g")
    (record,) = map(json.loads, export(page).read_bytes().splitlines())
    assert record == {"id": HOSTILE, "system": HOSTILE, "messages": as_messages([*texts, "2"]), "rating": 1}


def test_the_policy_allows_nothing_but_the_pages_own_script_and_style(regression):
    policy = re.search(r'Content-Security-Policy" content="([^"]*)', regression.read_text("utf-8"))[1]
    sources = {source for directive in policy.split("; ") for source in directive.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert {source for source in sources if not source.startswith("'sha256-")} == {"'none'", "'script'"}
