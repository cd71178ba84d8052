"""What is learned, and how it is scored: splits, batches, losses and predictions."""

from graphfill.tasks.base import Task
from graphfill.tasks.complete.task import Completion

TASKS: dict[str, type[Task]] = {"complete": Completion}
