"""What is wrong with each reply of a dialogue. Needs no model, and imports no torch."""

from dialoflow.scoring.findings.finder import LOOK_BACK, find, findings_of
from dialoflow.scoring.findings.language import language_of

__all__ = ["LOOK_BACK", "find", "findings_of", "language_of"]
