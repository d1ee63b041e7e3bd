"""What must hold before a score means anything."""

from collections.abc import Iterable, Mapping
from typing import Any

from dialoflow.data.records import file_of


def why_unvalidated(checks: Mapping[str, Any] | None) -> str | None:
    checks = checks or {}
    if checks.get("source") == "authors" or checks.get("swap_rate_low", 0) > 0.5:
        return None
    if "swap_rate" not in checks:
        command = "dialoflow train --model_name_or_path MODEL --validation_file FILE --output_dir NEW"
        return f"these weights have not been given the swap test; `{command}` saves a tested copy"
    return (
        f"it preferred the true reply in {checks['swap_rate']:.0%} of {checks['swap_pairs']:.0f} swaps (95% interval "
        f"{checks['swap_rate_low']:.1%} to {checks['swap_rate_high']:.1%}), which is not clearly above chance"
    )


def refuse_assumed_roles(dialogues: Iterable[object]) -> None:
    for row in dialogues:
        if isinstance(row, Mapping) and row.get("roles_assumed"):
            raise ValueError(
                f"Dialogue {row.get('id')} of {file_of(row)} has the speakers {row['roles_assumed']}. "
                "Say which is the bot with --bot-role (`bot_role=` in `load_dialogues`)."
            )
