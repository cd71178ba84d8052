"""The errors that graphfill raises on purpose."""

from graphfill.terminal import escaped


class GraphfillError(Exception):
    """A failure whose message says all that the user needs. The command line exits 1."""

    def __str__(self) -> str:
        """Messages quote users' text, and Python prints them in tracebacks."""
        return escaped(super().__str__())


class InputError(GraphfillError):
    """Bad data or flags. The message names the cause and the fix. The command line exits 2."""


class Stalled(GraphfillError):
    """A worker hangs. One of its threads may never end."""
