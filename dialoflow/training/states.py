"""A frozen backbone's states, computed once and kept in files, from which a resumed or later run takes them."""

import hashlib
import json
import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from dialoflow.data.turns import Turn
from dialoflow.models.flow_model import FlowModel
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.files import write_whole
from dialoflow.training.rows import Swap

logger = logging.getLogger("dialoflow")

type Example = tuple[Sequence[Turn], Sequence[Swap]]
_TEXTS_A_FILE = 4096
_DIALOGUES_A_FILE = 128


def _name(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


class StateCache:
    """Holds pieces: a sentence encoder's are single texts, and a causal model's whole dialogues with their swaps.

    A file is named by the backbone and its pieces, so none can be stale. The files are mapped, not read into memory.
    """

    def __init__(self, model: FlowModel, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.by_text = bool(model.config.sentence_settings)
        self.found: dict[str, tuple[Tensor, int, int]] = {}

    def _pieces(self, turns: Sequence[Turn], swaps: Sequence[Swap]) -> list[Example]:
        if not self.by_text:
            return [(turns, swaps)]
        texts = [turn["content"] for turn in turns] + [text for _, text in swaps]
        return [([{"role": "user", "content": text}], ()) for text in texts]

    def _key(self, piece: Example) -> str:
        return piece[0][0]["content"] if self.by_text else _name(piece)

    def get(self, turns: Sequence[Turn], swaps: Sequence[Swap]) -> Tensor | None:
        """What the backbone gives for this dialogue, if all of it is here."""
        keys = [self._key(piece) for piece in self._pieces(turns, swaps)]
        if not keys or any(key not in self.found for key in keys):
            return None
        return torch.cat([table[start:end] for table, start, end in map(self.found.__getitem__, keys)])

    def fill(self, examples: Iterable[Example], accelerator: Accelerator, left_out: Counter[str]) -> None:
        """Encode what no file holds yet, the ranks taking turns."""
        pieces = {self._key(piece): piece for example in examples for piece in self._pieces(*example)}
        source = [self.model.backbone_identity(), str(self.model.dtype)]
        groups = chunks(pieces, _TEXTS_A_FILE if self.by_text else _DIALOGUES_A_FILE)
        files = {self.folder / f"{_name([source, keys])}.safetensors": keys for keys in groups}
        missing = [path for path in files if not path.exists()]
        accelerator.wait_for_everyone()  # All have seen the same files missing.
        mine, started = missing[accelerator.process_index :: accelerator.num_processes], time.perf_counter()
        for done, path in enumerate(mine, 1):
            self._encode([pieces[key] for key in files[path]], path)
            left = (time.perf_counter() - started) / done * (len(mine) - done)
            logger.info(f"The backbone's states: part {done} of {len(mine)}, {left / 60:.1f} minutes left")
        accelerator.wait_for_everyone()
        for path, keys in files.items():
            with safe_open(path, "pt") as file:
                table, ends = file.get_tensor("states"), file.get_tensor("ends").tolist()
                left_out.update(json.loads(file.metadata()["left_out"]))
            self.found |= {
                key: (table, start, end) for key, (start, end) in zip(keys, pairwise([0, *ends]), strict=True)
            }

    @torch.no_grad()
    def _encode(self, pieces: Sequence[Example], path: Path) -> None:
        left_out: Counter[str] = Counter()
        states = self.model.backbone.states([turns for turns, _ in pieces], [swaps for _, swaps in pieces], left_out)
        tensors = {"states": torch.cat(states).cpu(), "ends": torch.tensor([len(rows) for rows in states]).cumsum(0)}
        if not tensors["states"].isfinite().all():
            raise ValueError(f"The backbone's states are not finite in {self.model.dtype}. Try --bf16 false.")
        write_whole(path, save(tensors, metadata={"left_out": json.dumps(left_out)}))
