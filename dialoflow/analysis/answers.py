"""Old names, until the commands have moved over."""

from dialoflow.analysis.comparison import compare as compare
from dialoflow.analysis.comparison import comparison_text as comparison_text
from dialoflow.analysis.summary import summarise as summarise
from dialoflow.analysis.summary import summary_text as summary_text
