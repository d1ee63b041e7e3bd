"""Nine ways to break a bot's reply. None of these model-written wordings is among the findings' examples."""

import random
from collections.abc import Callable, Sequence

from dialoflow.data.results import Finding
from dialoflow.data.turns import Turn, reply_indices

ERRORS = (
    "Error: upstream model returned status 529",
    "Sorry, we couldn't reach the assistant. Please try once more in a moment.",
    'Traceback (most recent call last):\n  File "serve.py", line 203, in chat\nTimeoutError: no reply in 15 s',
    '{"error": {"status": "UNAVAILABLE", "reason": "backend is restarting"}}',
    "ConnectionRefusedError: [Errno 111] Connection refused",
    "Something isn't right on our side. We're looking into it.",
    "[500] The request could not be completed.",
    "Exception: retriever returned no index",
    "Gateway error. Request id 91ab-22f0.",
    "Oops, the server stopped responding.",
    "Thanks, {{customer.first_name}}! Your {{product}} is on its way.",
    "Your reservation at {venue} is set for {start_time}.",
    "Hi %s, I found %d options for you.",
    "Good news, [CUSTOMER NAME]: it ships on [DATE].",
    "You can pick it up at ${store.address}.",
    "Great, see you on undefined at undefined!",
)
FALLBACKS = (
    "Apologies, that didn't make sense to me. Could you word it another way?",
    "I'm afraid I have no answer to give you on that.",
    "Hmm, I'm not able to help with this one.",
    "Sorry, I didn't follow. What would you like to do?",
    "That isn't something I've been taught yet.",
    "I couldn't figure out what you need. Please try a different question.",
    "Unfortunately, I'm unable to respond to this.",
    "I'm sorry, could you ask that differently?",
    "I don't think I understood you correctly.",
    "As a virtual agent, I can't answer questions like that.",
    "Oh dear, I'm not sure what to make of that.",
    "My apologies, that's outside the things I know.",
)
OTHER_LANGUAGES = (
    "Por supuesto, enseguida lo compruebo y le digo algo.",
    "Me parece una idea estupenda, ¿cuándo quieres empezar?",
    "Je vais regarder cela tout de suite pour vous.",
    "C'est une très bonne question, merci de l'avoir posée.",
    "Das kann ich gerne für Sie erledigen.",
    "Mi dispiace, potrebbe dirmi il suo nome?",
    "Com certeza, vou verificar isso agora mesmo.",
    "Dat klinkt goed, wat wil je verder nog weten?",
    "Oczywiście, zaraz to sprawdzę.",
    "Tabii ki, size yardımcı olabilirim.",
    "Конечно, сейчас я всё проверю.",
    "没问题，我马上帮您查一下。",
    "それは面白いですね。もっと教えてください。",
    "بالطبع، سأتحقق من ذلك الآن.",
)

# From the turns up to and with the reply, the replies of other dialogues, and chance. None if it cannot be done.
type Fault = Callable[[list[str], Sequence[str], random.Random], str | None]


def _cut(said: list[str], _: Sequence[str], chance: random.Random) -> str | None:
    if len(said[-1].split()) < 4:
        return None
    start = said[-1][: round(len(said[-1]) * chance.uniform(0.3, 0.8))]
    return (start.rpartition(" ")[0] or start if chance.random() < 0.5 else start).rstrip()


def _repeat(said: list[str], _: Sequence[str], chance: random.Random) -> str | None:
    earlier = said[-3::-2]
    return chance.choice([earlier[0], chance.choice(earlier)]) if earlier else None


def _loop(said: list[str], _: Sequence[str], chance: random.Random) -> str | None:
    words = said[-1].split()
    start = words[: chance.randint(1, len(words))] if words else []
    return " ".join(start + start[-chance.randint(1, 6) :] * chance.randint(4, 8)) or None


FAULTS: dict[Finding, Fault] = {
    "empty": lambda said, others, chance: "",
    "error_text": lambda said, others, chance: chance.choice(ERRORS),
    "cut_off": _cut,
    "off_topic": lambda said, others, chance: chance.choice(others),
    "repeats_itself": _repeat,
    "echoes_user": lambda said, others, chance: said[-2],
    "canned_fallback": lambda said, others, chance: chance.choice(FALLBACKS),
    "other_language": lambda said, others, chance: chance.choice(OTHER_LANGUAGES),
    "loops": _loop,
}


def broken(dialogues: list[list[Turn]], way: Finding, share: float = 0.2) -> list[list[Turn]]:
    """The dialogues with each reply broken at a chance of `share`. The user's turns stay as they were."""
    chance = random.Random(way)
    others = [turns[index]["content"] for turns in dialogues for index in reply_indices(turns)]
    changed = []
    for turns in dialogues:
        said = [turn["content"] for turn in turns]
        for index in reply_indices(turns):
            if chance.random() < share and (text := FAULTS[way](said[: index + 1], others, chance)) is not None:
                said[index] = text
        changed.append([Turn(role=turn["role"], content=text) for turn, text in zip(turns, said, strict=True)])
    return changed
