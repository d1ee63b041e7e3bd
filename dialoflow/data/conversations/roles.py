"""Speaker names to `user` and `assistant`."""

from collections.abc import Sequence

from dialoflow.data.options import plain_name

USER_NAMES = frozenset({"user", "human", "customer", "client", "prompter", "visitor", "guest", "enduser"})
BOT_NAMES = frozenset({"assistant", "gpt", "chatgpt", "bot", "chatbot", "ai", "model", "virtualagent"})
STAFF_NAMES = frozenset({"agent", "operator", "humanagent", "liveagent"})  # May be people who take over from a bot.
TOOL_NAMES = frozenset({"tool", "function", "functioncall", "toolcall", "toolresult", "observation", "ipython"})
SILENT_NAMES = TOOL_NAMES | {"system", "developer"}
KNOWN_NAMES = USER_NAMES | BOT_NAMES | SILENT_NAMES


def side_of(speaker: str | None, bot_role: str | None = None) -> str | None:
    """`user` or `assistant`, if the name alone says which."""
    name = plain_name(speaker) if speaker and len(speaker) < 64 else ""
    if name in BOT_NAMES or (bot_role and name == plain_name(bot_role)):
        return "assistant"
    return "user" if name in USER_NAMES else None


def assign_roles(speakers: Sequence[str], bot_role: str | None, in_transcript: bool) -> tuple[dict[str, str], bool]:
    """The role of each speaker, and whether the log leaves open who the bot is. It is then whoever spoke second."""
    names = {speaker: plain_name(speaker) or speaker for speaker in speakers}
    distinct = list(dict.fromkeys(names.values()))
    named = plain_name(bot_role) or bot_role
    bots = {named} if named in distinct else BOT_NAMES.intersection(distinct)
    talkers = [name for name in distinct if name not in SILENT_NAMES and name not in bots]
    strangers = [name for name in talkers if name not in USER_NAMES]
    is_open = False
    if bots or bot_role:
        is_open = not bot_role and len(talkers) > 1 and bool(strangers)
    elif "system" in distinct and not strangers:
        order = [names[speaker] for speaker in speakers]
        if in_transcript:
            bots = {"system"}
        elif talkers and "system" in order[order.index(talkers[0]) :]:
            raise ValueError(
                "'system' answers the user, so it may be the bot or an instruction; "
                "say which with --bot-role system or --bot-role assistant"
            )
    elif len(talkers) > 2:
        raise ValueError(f"there are {len(talkers)} speakers ({', '.join(talkers)}); name the bot with --bot-role")
    elif strangers:
        bots = set(strangers[-1:] if len(talkers) == 2 else [])
        is_open = strangers == talkers or strangers[0] in STAFF_NAMES

    def role_of(name: str) -> str:
        if name in bots:
            return "assistant"
        return "tool" if name in TOOL_NAMES else "system" if name in SILENT_NAMES else "user"

    return {speaker: role_of(name) for speaker, name in names.items()}, is_open
