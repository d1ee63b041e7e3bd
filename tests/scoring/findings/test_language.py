import pytest

from dialoflow.scoring.findings import language_of


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Where is my order?", "en"),
        ("I LOST MY CARD YESTERDAY", "en"),
        ("We met Jean-Pierre de la Fontaine in Buenos Aires.", "en"),
        ("Why does this fail?\n```\nfunción número está aquí también según\n```", "en"),
        ("¿Dónde está mi pedido?", "es"),
        ("Pouvez-vous confirmer la date de votre réservation ?", "fr"),
        ("Ihre Bestellung ist unterwegs, siehe https://example.com/where-is-my-order-and-when-will-it-come", "de"),
        ("Tôi muốn đặt bàn cho hai người", "vi"),
        ("请用Python写一个排序函数", "zh"),
        ("わかりました", "ja"),
        ("मुझे दो लोगों के लिए टेबल चाहिए", "hi"),
        ("", None),
        ("ok", None),
        ("12345 67890 111", None),
        ("👍👍👍", None),
        ("asdf jkl qwer zxcv", None),
        ("https://example.com/a/b", None),
    ],
)
def test_the_language_of_a_text(text, language):
    assert language_of(text) == language


@pytest.mark.parametrize(
    "text",
    ["helo hw r u doin tday", "yo wassup bruh ngl dat sux", "lmaooo ikr sooo tru", "venti iced caramel macchiato",
     "i luv pizza n tacos", "No I live in Colorado", "Our cause remiains uncertain.", "kubectl get pods -n prod"],
)  # fmt: skip
def test_typos_and_slang_are_no_other_language(text):
    assert language_of(text) in ("en", None)
