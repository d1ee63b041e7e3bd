"""Repetition between turns, and the cases where it is right."""

from dialoflow.scoring.findings.said import Exchange, Said
from dialoflow.scoring.findings.text import FENCE, english_words

_SHORT = 4  # Words. Below this, "Done." and "Yes, it is." may come any number of times.
_LONG = 60  # From here on, a small change is a revision that the user asked for.
_LONG_IF_FOREIGN = 8  # The kinds of turn that rightly repeat are known only in English, but most are short.
_QUOTING = {"said", "say", "says", "asked", "wrote", "typed", "echo", "user"}
_ASKING_AGAIN = {"repeat", "remind", "resend"}  # In a long turn, the classifier overlooks them.
_INSISTING = {"said", "asked", "again", "told", "repeat", "already", "mean", "meant"}
_QUOTES_THE_BOT = {("you", "said"), ("you", "just"), ("you", "told"), ("you", "already")}
_FUNCTION_WORDS = 75  # The commonest words, but for those that change a request.
_FILLERS = {"ok", "okay", "yeah", "hey", "hi", "hello", "um", "sorry", "anyway", "still", "then", "now", "thanks"}
_CHANGES_A_REQUEST = {"not", "dont", "how", "what", "from", "more", "time", "name"}


def _says_the_same(reply: Said, earlier: Said, prompt: Said) -> bool:
    if reply.text == earlier.text:
        return True
    shared = len(reply.pairs & earlier.pairs)
    if shared < 0.8 * len(earlier.pairs) or shared < 0.6 * len(reply.pairs) or not shared:
        return False
    if reply.length >= _LONG or FENCE in reply.text or reply.prose != reply.text:
        return False
    changed = reply.distinct ^ earlier.distinct
    # A new figure, name or word of the user's is an update.
    return not (reply.topical ^ earlier.topical or changed & prompt.distinct or any(map(str.isdigit, changed)))


def _has_come_round_again(exchange: Exchange, back: int) -> bool:
    """Whether the user has come back to an earlier question, or started a task afresh."""
    prompt, bot_turns = exchange.prompt, exchange.bot_turns
    if any(_asks_the_same(then, prompt) for then in exchange.user_turns[back + 1 : back + 2] if then.length >= 3):
        return True
    if any(said.kinds.asks_again > 0 for said in exchange.user_turns[1 : min(back + 1, 4)]):
        return True
    return back + 1 < len(bot_turns) and bot_turns[0].words == bot_turns[back + 1].words and prompt.kinds.assent > 0


def _is_right_to_repeat(exchange: Exchange, back: int) -> bool:
    """For a reply that is the bot's turn of `back` replies ago, 0 being its last."""
    prompt, reply = exchange.prompt, exchange.reply
    if not exchange.is_english:
        return back > 0 or min(reply.length, prompt.length) < _LONG_IF_FOREIGN
    if prompt.complains:
        return False
    if prompt.kinds.asks_again > 0 or prompt.distinct & _ASKING_AGAIN:
        return True
    if reply.kinds.greeting > 0 and prompt.kinds.greeting > 0:
        return True
    if reply.kinds.routine > 0 and (back > 0 or max(prompt.kinds.assent, prompt.kinds.greeting) <= 0):
        return True
    return back > 0 and _has_come_round_again(exchange, back)


def repeats_itself(exchange: Exchange) -> bool:
    if exchange.reply.length < _SHORT:
        return False
    for back, earlier in enumerate(exchange.bot_turns):
        if _says_the_same(exchange.reply, earlier, exchange.prompt):
            return not _is_right_to_repeat(exchange, back)
    return False


def is_stuck(exchange: Exchange) -> bool:
    """Whether the bot gives one reply over and over: three times running, or five if it is short."""
    reply = exchange.reply
    needed = 2 if reply.length >= _SHORT else 4
    if [said.words for said in exchange.bot_turns[:needed]] != [reply.words] * needed or not reply.words:
        return False
    if not exchange.is_english:
        return reply.length >= _LONG_IF_FOREIGN
    return not _is_right_to_repeat(exchange, 0) and (reply.length >= _SHORT or reply.kinds.routine <= 0)


def echoes_user(exchange: Exchange) -> bool:
    prompt, reply = exchange.prompt, exchange.reply
    extra = len(reply.words) - len(prompt.words)
    if prompt.text == reply.text:
        is_echo = prompt.length >= 2
    elif prompt.length < 3 or prompt.prose != prompt.text:  # Code comes back with a small fix.
        is_echo = False
    elif extra < 0:  # The user's last sentence, to the letter.
        before = prompt.text.removesuffix(reply.text)
        is_sentence = before != prompt.text and before.endswith((". ", "! ", "? "))
        return (
            is_sentence
            and reply.length >= (_SHORT if exchange.is_english else _LONG_IF_FOREIGN)
            and reply.kinds.greeting <= 0
        )
    elif extra == 0:
        # With only a question mark added, it is a read-back; with new punctuation inside, a correction.
        is_echo = prompt.text.lower().rstrip(" .!?") == reply.text.lower().rstrip(" .!?")
        is_echo &= prompt.text.endswith("?") or not reply.text.endswith("?") or prompt.length > 6
    else:
        lead_in = reply.words[:extra] if 0 < extra <= 4 and reply.words[extra:] == prompt.words else []
        is_echo = bool(_QUOTING.intersection(lead_in)) and lead_in[0] not in ("did", "so")
    if not is_echo or not exchange.is_english:
        return is_echo and prompt.length >= _LONG_IF_FOREIGN
    if prompt.kinds.greeting > 0 and prompt.length <= 8:
        return False
    return prompt.length >= 3 or prompt.kinds.assent <= 0


def _content(said: Said) -> set[str]:
    ranks = english_words()
    words = (word for word in said.distinct - _FILLERS if ranks.get(word, _FUNCTION_WORDS) >= _FUNCTION_WORDS)
    return {word.removesuffix("s") for word in (*words, *said.distinct & _CHANGES_A_REQUEST)}


def _asks_the_same(first: Said, second: Said) -> bool:
    if first.words == second.words:
        return bool(first.words)
    wanted = _content(first)
    lost, gained = wanted - _content(second), _content(second) - wanted - _INSISTING
    if len(lost) > 0.6 * len(wanted) or [*filter(str.isdigit, first.words)] != [*filter(str.isdigit, second.words)]:
        return False
    whole = bool(first.pairs) and first.pairs <= second.pairs
    if first.distinct == second.distinct or second.pairs & _QUOTES_THE_BOT:
        return whole  # "From Rome to Paris" after "from Paris to Rome" is a new request.
    if not lost and not gained:
        return whole or len(wanted) >= 2
    names_nothing_new = gained.isdisjoint(word.removesuffix("s") for word in second.topical)
    insists = bool((second.distinct - first.distinct) & _INSISTING) and len(gained) <= 1 and names_nothing_new
    if insists or second.complains:
        return whole or len(wanted) >= 2 and len(lost) <= len(wanted) / 3
    if first.vector is None or second.vector is None:
        return False
    return first.vector @ second.vector >= (0.85 if names_nothing_new else 0.92)


def user_repeats(exchange: Exchange) -> bool:
    prompt, answer = exchange.prompt, exchange.answer
    if answer is None or prompt.length < (3 if exchange.is_english else 5):
        return False
    if (prompt.length >= _LONG or prompt.prose != prompt.text) and prompt.text != answer.text:
        return False  # A new version of a text or of code.
    return (
        _asks_the_same(prompt, answer) and max(prompt.kinds.asks_again, prompt.kinds.assent, prompt.kinds.greeting) <= 0
    )
