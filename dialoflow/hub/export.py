"""The shipped reply model as an ordinary checkpoint: `dialoflow export`."""

from dialoflow.hub.cards import replier_card
from dialoflow.models.replier import load_replier
from dialoflow.runtime.files import new_folder


def export(destination: str, repo_id: str | None = None) -> None:
    """Write the model, tokenizer, generation config and card. On an error, nothing is left at `destination`."""
    with new_folder(destination) as folder:
        for part in load_replier():
            part.save_pretrained(folder)
        (folder / "README.md").write_text(replier_card(repo_id), encoding="utf-8")
