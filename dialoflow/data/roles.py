"""Speaker names to `user` and `assistant`."""

from collections.abc import Sequence
from functools import lru_cache

from dialoflow.data.options import plain_name
from dialoflow.data.turns import SILENT_ROLES

USER_NAMES = frozenset({"user", "human", "customer", "client", "prompter"})
BOT_NAMES = frozenset({"assistant", "gpt", "chatgpt", "bot", "chatbot", "ai", "model"})
_SILENT_NAMES = frozenset({*SILENT_ROLES, "functioncall", "observation"})
KNOWN_NAMES = USER_NAMES | BOT_NAMES | _SILENT_NAMES


@lru_cache(maxsize=1024)
def _plain(speaker: str) -> str:
    return plain_name(speaker) or speaker


def assign_roles(speakers: Sequence[str], bot_role: str | None, in_transcript: bool) -> tuple[list[str], bool]:
    """A role for each message, and whether the bot was only assumed to be whoever spoke second."""
    names = [_plain(speaker) for speaker in speakers]
    distinct = list(dict.fromkeys(names))
    bots = {_plain(bot_role)} if bot_role and _plain(bot_role) in distinct else BOT_NAMES.intersection(distinct)
    assumed = False
    if not bots and not bot_role:
        talkers = [name for name in distinct if name not in _SILENT_NAMES]
        strangers = [name for name in talkers if name not in USER_NAMES]
        if "system" in distinct and not strangers:
            if in_transcript:
                bots = {"system"}
            elif talkers and "system" in names[names.index(talkers[0]) :]:
                raise ValueError(
                    "'system' answers the user, so it may be the bot or an instruction; "
                    "say which with --bot-role system or --bot-role assistant"
                )
        elif len(talkers) > 2:
            raise ValueError(f"there are {len(talkers)} speakers ({', '.join(talkers)}); name the bot with --bot-role")
        elif strangers:
            assumed = True
            bots = set(strangers[-1:] if len(talkers) == 2 else [])
    elif not bot_role:
        others = [name for name in distinct if name not in bots and name not in _SILENT_NAMES]
        assumed = len(others) > 1 and not USER_NAMES.issuperset(others)
    roles = ["assistant" if name in bots else "system" if name in _SILENT_NAMES else "user" for name in names]
    return roles, assumed
