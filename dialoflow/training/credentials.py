"""Keep credentials out of `training_args.bin`, which `Trainer` writes beside the weights and pushes."""

import re
from typing import Self

_NAMES = re.compile(r"(^|_)((hub|hf|auth|access|api)_(token|key)|password|secret)$|^token$")


class Credential(str):
    """Text that is copied as it is, and pickled as None."""

    def __reduce_ex__(self, protocol: object) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def unsaved_credentials(args: object) -> dict[str, Credential]:
    """The attributes that hold a credential, each as a `Credential`."""
    return {
        name: Credential(text) for name, text in vars(args).items() if isinstance(text, str) and _NAMES.search(name)
    }
