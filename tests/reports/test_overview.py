import re

from made_up_conversations import SIZE, conversation, release, write_comparison
from made_up_results import result
from playwright.sync_api import expect

from dialoflow.analysis.comparison import compare
from dialoflow.reports.conversations import results_of, with_transcript


def listed(page, link):
    """How many conversations a link of the overview leads to."""
    link.click()
    expect(page.locator("#conversations")).to_be_visible()
    total = int(page.locator(".total").inner_text().split()[0])
    page.go_back()
    expect(page.locator("#overview")).to_be_visible()
    return total


def test_it_opens_with_the_answer(visit, regression):
    page = visit(regression)
    found = compare(results_of(release("old")), results_of(release("new", broken=True)))
    expect(page.locator("h1")).to_have_text("new is worse than old")
    expect(page.locator(".verdict li").first).to_have_text("“Empty reply” rose from 0.0% to 16.7% of replies.")
    for row, name in zip(page.locator(".scores .row").all(), ("baseline", "candidate", "difference"), strict=True):
        figures = "{value:.3f}{low:.3f} to {high:.3f}".format(**found[name]).replace("-", "−")
        expect(row.locator(".figures")).to_have_text(figures)
    expect(page.locator(".difference")).to_contain_text(f"{found['confidence']:.1%} interval")
    expect(page.locator(".finding")).to_have_text([re.compile("Empty reply ↑ rose.*0.0%in 0.*16.7%in 20")])
    expect(page.locator("tbody tr").first).to_have_text(re.compile("refund.*−0.500"))


def test_each_figure_leads_to_its_conversations(visit, regression):
    page = visit(regression)
    assert listed(page, page.locator(".button.primary")) == 20
    assert listed(page, page.locator(".scores .row").first) == SIZE
    assert listed(page, page.locator(".bars a").last) == 20
    assert listed(page, page.locator("tbody th a").first) == 40
    assert listed(page, page.locator("tbody td a").first) == 20
    for bar in (page.locator(".histogram a").first, page.locator(".histogram a").last):
        assert f": {listed(page, bar)} from" in bar.get_attribute("title")
    titles = page.locator(".histogram a").evaluate_all("bars => bars.map(bar => bar.title)")
    assert sum(int(title.split()[1]) for title in titles) == 2 * SIZE


def test_quality_and_findings_over_time(visit, regression):
    page = visit(regression, timezone_id="Pacific/Auckland")
    quality, findings = (chart.locator("a") for chart in page.locator(".timeline").all())
    expect(quality).to_have_count(10)
    assert quality.nth(2).text_content() == "3 Mar, 12 conversations: old 0.673, new 0.506"
    assert findings.nth(2).text_content() == "3 Mar, 12 conversations: old 0.0%, new 33.3%"
    assert (listed(page, quality.first), listed(page, findings.last)) == (12, 2)


def test_any_two_of_several_systems_can_be_compared(visit, report_of):
    tiny = [conversation("only", "tiny", ["Hi", "Hello"], 0.1)]
    page = visit(report_of([*release("broken", broken=True), *release("sound"), *tiny]))
    expect(page.locator("h1")).to_have_text("sound has the best mean of 3 systems")
    expect(page.locator(".scores .system")).to_have_text(["sound", "broken", "tiny"])
    expect(page.get_by_text("Leaves out 1 conversation without a time")).to_be_visible()
    page.get_by_label("Candidate").select_option("sound")
    page.get_by_label("Baseline").select_option("broken")
    expect(page.locator("h1")).to_have_text("sound is better than broken")
    page.get_by_label("Baseline").select_option("tiny")
    expect(page.locator("#overview .notice")).to_contain_text("A comparison needs 5")


def test_of_very_many_systems_the_best_and_the_worst_are_drawn(visit, report_of):
    page = visit(report_of([conversation(0, f"s{number}", ["Hi", "Hello"], number / 50) for number in range(40)]))
    expect(page.locator(".scores .system")).to_have_text([f"s{n}" for n in reversed([*range(8), *range(32, 40)])])
    expect(page.locator("#overview .notice")).to_contain_text("8 worst of 40 systems")


def test_conversations_without_a_score_say_why(visit, report_of):
    foreign = conversation("de", "bot", ["Hallo", "Guten Tag"], None, out_of_scope="it is not in English")
    page = visit(
        report_of([foreign, conversation("en", "bot", ["Hi", "Hello"]), conversation("none", "bot", [], None)])
    )
    expect(page.locator("h1")).to_have_text("Quality of bot: 0.500")
    expect(page.locator(".timeline")).to_have_count(0)
    page.get_by_role("link", name="2 conversations", exact=True).click()
    expect(page.locator(".chat .notice")).to_have_text("Not scored: it is not in English")
    expect(visit(report_of([foreign])).locator("h1")).to_have_text("No conversation could be scored")


def test_score_files_of_the_first_version_give_the_verdict_and_the_ids(visit, tmp_path):
    def stored(shift):
        fields = {"signature": "s", "similarities": [0.1, 0.2], "bot_turns": [1]}
        return [with_transcript({"id": n, "flow_score": 1.3 + shift + n / 1000, **fields}) for n in range(10)]

    write_comparison(stored(0.1), stored(0), report=str(tmp_path / "report.html"))
    page = visit(tmp_path / "report.html")
    expect(page.locator("h1")).to_have_text("new is better than old")
    expect(page.locator(".scores")).to_contain_text("Flow score · lower is better")
    expect(page.locator("#overview .notice")).to_contain_text("give dialoflow compare the logs")
    page.locator(".button.primary").click()
    expect(page.locator(".list .id").first).to_have_text("9")
    expect(page.locator(".chat")).to_have_count(1)
    expect(page.locator(".mark")).to_have_count(0)


def test_a_score_file_still_names_its_flagged_turns(visit, report_of):
    page = visit(report_of([with_transcript(result(0.2, [[], ["loops"]]))]), "view=conversations")
    expect(page.locator(".why")).to_have_text("Turn 4Loops The reply says the same words over and over.")
