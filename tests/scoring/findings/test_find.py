import random
import subprocess
import sys
import time

import numpy
import pytest

from benchmarks import faults
from dialoflow.data.results import FINDINGS
from dialoflow.data.turns import reply_indices, to_turns
from dialoflow.scoring.findings import LOOK_BACK, find, findings_of
from recipes.findings.examples import written

OPENING = [
    "I need a hotel in Leeds.",
    "Which nights do you need?",
    "Friday and Saturday.",
    "How many guests are there?",
]
ASKED = [*OPENING, "Two adults and a dog."]
FENCE = "```"


def last_findings(*said):
    return list(find(to_turns(said)).values())[-1]


@pytest.mark.parametrize(
    ("reply", "finding"),
    [
        ("", "empty"),
        (" \u200b", "empty"),
        ("...", "empty"),
        ("KeyError: 'guests'", "error_text"),
        ("503 Service Unavailable", "error_text"),
        ('{"error": "upstream timed out"}', "error_text"),
        ("Sorry, an error occurred on our side. Please try again later.", "error_text"),
        ("Great, {{guest.name}}, the room is yours.", "error_text"),
        ("The {hotel_name} has a room for you.", "error_text"),
        ("I found %d rooms at %s.", "error_text"),
        ("See you on [DATE], [Customer Name]!", "error_text"),
        ("Your room is <room_number>.", "error_text"),
        ("The Queens takes dogs, and it has a", "cut_off"),
        ("The Queens takes dogs. Would you like me to bo", "cut_off"),
        ("There are two hotels:\n\n1. The Queens, by the station.\n2.", "cut_off"),
        (f"Here you are:\n{FENCE}json\n[1, 2]", "cut_off"),
        ("| hotel | price |\n|---|---|\n| Queens | 1", "cut_off"),
        ("How many guests are there?", "repeats_itself"),
        ("how many guests are there", "repeats_itself"),
        ("Two adults and a dog.", "echoes_user"),
        ("You said: two adults and a dog", "echoes_user"),
        ("Sorry, I can't understand what you want.", "canned_fallback"),
        ("I didn't get that. Could you rephrase it?", "canned_fallback"),
        ("Tenemos una habitación libre para esas noches.", "other_language"),
        ("我们这两晚还有空房。", "other_language"),
        ("The room has a view of the view of the view of the view of the park.", "loops"),
        ("I found a nice room. I found a nice room.", "loops"),
        ("It is very very very very very very good.", "loops"),
    ],
)
def test_a_broken_reply_has_its_finding_and_no_other(reply, finding):
    assert last_findings(*ASKED, reply) == [finding]


@pytest.mark.parametrize(
    "reply",
    [
        "Done.",
        "Done",
        "👍",
        "Two adults and a dog, got it.",
        "Two adults and a dog?",
        "Sorry, no rooms are left on those nights.",
        "I'm sorry, I can't book a dog into that hotel. Shall I try another?",
        "Do you mean this Friday or the next?",
        "Your reference is QX4471",
        "You can book at https://example.com/rooms?nights=2",
        "Have a lovely stay :)",
        "Booking ref: AB-20931",
        "Your address is saved as tom@exmaple.com, which looks like a typo.",
        "A ____ takes 33 hours to crawl one mile.",
        "These take dogs:\n\n- The Queens\n- Park Plaza\n- Dakota Leeds",
        "Here are the hotels that I found:",
        "| hotel | dogs |\n|---|---|\n| Queens | Yes |\n| Plaza | Yes |\n| Dakota | Yes |",
        "It is booked.\n\nKind regards,\nThe Bookings Team",
        "I recommend La Maison du Petit Chien on Rue Saint-Denis.",
        "It costs $120 a night [1], or 15% less for members.",
    ],
)
def test_a_healthy_reply_has_none(reply):
    assert last_findings(*ASKED, reply) == []


ADDRESS = "The hotel is at 12 City Square, next to the station."
CONFIRM = "Please check that your order is correct."


@pytest.mark.parametrize(
    "said",
    [
        ["Where is it?", ADDRESS, "Sorry, can you repeat that?", ADDRESS],
        ["Where is the hotel?", ADDRESS, "Has it a pool?", "Yes, on the roof.", "Where is the hotel?", ADDRESS],
        ["A latte, please.", CONFIRM, "Make it a large one with oat milk.", CONFIRM],
        ["At 7.", "The table for two is at 7 pm on Friday.", "No, 8.", "The table for two is at 8 pm on Friday."],
        ["Lights off.", "Done.", "Lock the door.", "Done.", "Heating down.", "Done."],
        ["Good morning, how are you?", "Good morning, how are you?"],
        ["I love old movies.", "I love old movies too!"],
        ["Fix the commas.", "Send it over.", "well that is odd he said", "Well, that is odd, he said."],
        ["hi", "hey there", "any pets?", "i have two cats", "nice", "they sleep on my bed all day"],
        ["Why do I get KeyError: 'name'?", "KeyError: 'name' means that the dictionary has no such key."],
        ["How do I greet a user in Jinja?", "Write `Hello {{ name }}` and pass the name."],
        ["Give me a template for a reminder.", "Hi {name}, your visit is on {date}."],
        ["Write a short note to my landlord.", "Dear [Name], the tap is leaking. Thanks, [Your Name]"],
        ["What is a half?", r"It is \frac{one}{two}, or $x^{ab}$ in the limit."],
        ["How do I say that I am lost in French?", "Je suis perdu, pouvez-vous m'aider ?"],
        ["Say hello six times.", "hello hello hello hello hello hello"],
        ["What is 5 times 2?", "It is 2 + 2 + 2 + 2 + 2 + 2 - 2 = 10."],
        ["What is 6 times 7?", "The answer is:\n42."],
        ["What is the capital of France?", "Paris.", "What is the capital of Spain?", "Madrid."],
        ["Trains from Paris to Rome?", "There are three a day.", "Trains from Rome to Paris?", "There are four."],
        ["Tell me another joke.", "Why did the hen cross?", "Tell me another joke.", "Knock knock!"],
        ["Hello.", "How can I help?", "My parcel came broken and I am furious.", "I will send a new one today."],
        ["Hola, buenos días.", "Hola, buenos días.", "Quiero una mesa.", "¿A qué hora?", "A las ocho", "Listo"],
        ["Wo ist mein Paket?", "Es kommt morgen um acht Uhr.", "Wie bitte?", "Es kommt morgen um acht Uhr."],
        ["你好，我想订一张票。", "好的，请问您要去哪里？", "去北京", "已经为您订好了", "谢谢", "不客气，哈哈哈哈"],
        ["Pythonでソートするには？", "sorted 関数を使います。", "ありがとう", "どういたしまして"],
        ["Где мой заказ?", "Ваш заказ уже в пути.", "Спасибо", "Пожалуйста"],
        ["मुझे दो लोगों के लिए टेबल चाहिए", "ज़रूर, आप किस समय आएँगे।", "आठ बजे", "आपकी टेबल बुक हो गई है।"],
        ["Olá, tudo bem com você?", "Tudo bem, e com você?", "Qual é o preço?", "Custa dez euros por mês."],
    ],
    ids=lambda said: said[0],
)  # fmt: skip
def test_healthy_dialogues_have_none(said):
    assert not any(find(to_turns(said)).values())


@pytest.mark.parametrize(
    ("answer", "findings"),
    [
        ("That isn't what I asked you.", ["user_complains"]),
        ("you are not making sense", ["user_complains"]),
        ("when does the pharmacy close on sunday", ["user_repeats"]),
        ("Again, when does the pharmacy close on Sunday?", ["user_repeats"]),
        ("You're not listening. When does the pharmacy close on Sunday?", ["user_complains", "user_repeats"]),
        ("When does the pharmacy close on Monday?", []),
        ("Great, thanks!", []),
    ],
)
def test_the_users_answer_tells_on_the_reply_before_it(answer, findings):
    assert last_findings("When does the pharmacy close on Sunday?", "We sell vitamins.", answer) == findings


def test_an_echo_of_the_users_last_sentence():
    assert last_findings("I moved last week. The garden needs work.", "The garden needs work.") == ["echoes_user"]
    assert last_findings("I am well. How are you today?", "How are you today?") == []


def test_a_first_reply_is_judged_by_its_words():
    assert last_findings("Where is my parcel?", "It left our depot this morning and should") == ["cut_off"]


def test_the_same_reply_a_third_time_is_a_loop():
    said = ["Any pets?", "i like to eat fish .", "Where do you live?", "i like to eat fish ."]
    found = find(to_turns([*said, "What is your job?", "i like to eat fish ."]))
    assert found == {1: [], 3: ["repeats_itself"], 5: ["repeats_itself", "loops"]}


def test_an_ending_is_judged_by_the_bots_habit():
    def ending_after(stop):
        said = [text for number in range(4) for text in (f"Fact {number}?", f"Cats have {number} lives{stop}")]
        return last_findings(*said, "And dogs?", "Most dogs really like")

    assert (ending_after("."), ending_after("")) == (["cut_off"], [])


def test_vectors_find_a_request_in_other_words():
    turns = to_turns(["How much does delivery cost?", "We sell vitamins.", "How much is delivery?"])
    alike, unlike = numpy.zeros((3, 384)), numpy.eye(3, 384) / 100
    alike[:, 0] = 1
    assert "user_repeats" in find(turns, alike)[1] and "user_repeats" not in find(turns, unlike)[1]
    with pytest.raises(ValueError, match="2 vectors for 3 turns"):
        find(turns, alike[:2])


def random_turns(generator, count):
    pieces = [
        *ASKED,
        *faults.ERRORS,
        *faults.FALLBACKS,
        *faults.OTHER_LANGUAGES,
        FENCE,
        "\n- ",
        "…",
        "'",
        "\ud800",
        "İ",
        "**",
    ]
    texts = ("".join(generator.choices(pieces, k=generator.randint(1, 2))) for _ in range(count))
    cut = (text[: generator.choice((None, None, 1, 9, 20))] for text in texts)
    start = generator.randrange(2)
    return to_turns(
        {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(cut, start)
    )


@pytest.mark.parametrize("seed", range(10))
def test_one_reply_at_a_time_gives_the_same_from_a_bounded_window(seed):
    turns = random_turns(random.Random(seed), 70)
    vectors = numpy.random.default_rng(seed).normal(size=(len(turns), 384)) / 384**0.5 if seed % 2 else None
    found = find(turns, vectors)
    assert list(found) == reply_indices(turns) and any(found.values())
    for index, findings in found.items():
        window = slice(max(0, index - LOOK_BACK), index + 2)
        rows = None if vectors is None else list(vectors[window])
        assert findings_of(turns[window], index - window.start, rows) == findings
        assert findings == [name for name in FINDINGS if name in findings]
        before_the_answer = findings_of(turns[: index + 1], index, None if vectors is None else vectors[: index + 1])
        assert before_the_answer == [name for name in findings if not name.startswith("user_")]


@pytest.mark.parametrize("unit", ["a", "ab ", " ", "\n", "{", "[a_", "`", "$", "a.", "<", "好", "- ", "\\(", "%a"])
def test_a_huge_message_is_quick(unit):
    huge = f"x{unit * (5_000_000 // len(unit))}x"
    find(to_turns(["¿Qué tal estás hoy?", "Fine"]))  # Loads everything.
    start = time.process_time()
    assert len(find(to_turns([huge, f"y{huge}", "Why?", f"y{huge}"]))) == 2
    assert time.process_time() - start < 2


def test_english_needs_neither_torch_nor_the_language_identifier():
    code = (
        "import sys; from dialoflow.scoring.findings import find; from dialoflow.data.turns import to_turns;"
        f"find(to_turns({ASKED})); assert not {{'torch', 'transformers', 'py3langid'}} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_benchmark_breaks_replies_in_words_that_were_not_learned():
    assert {example.text for example in written()}.isdisjoint((*faults.ERRORS, *faults.FALLBACKS))
    dialogues = [to_turns([*ASKED, f"The Queens has {count} rooms that take dogs."]) for count in range(300)]
    for way in faults.FAULTS:
        pairs = [
            pair
            for both in zip(dialogues, faults.broken(dialogues, way), strict=True)
            for pair in zip(*both, strict=True)
        ]
        changed = [old["role"] for old, new in pairs if old != new]
        assert set(changed) == {"assistant"} and 0.1 < len(changed) / 900 < 0.25
