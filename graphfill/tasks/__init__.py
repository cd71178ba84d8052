"""What is learned, and how it is scored: splits, scores and tables of predictions."""

from graphfill.tasks.base import Task
from graphfill.tasks.classify import Classification
from graphfill.tasks.complete.task import Completion
from graphfill.tasks.link.task import Linking

TASKS: dict[str, type[Task]] = {"complete": Completion, "classify": Classification, "link": Linking}
