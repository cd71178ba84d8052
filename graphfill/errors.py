"""The errors that graphfill raises on purpose."""


class GraphfillError(Exception):
    """A failure whose message says all that the user needs. The command line exits 1."""


class InputError(GraphfillError):
    """Bad data or flags. The message names the cause and the fix. The command line exits 2."""


class Stalled(GraphfillError):
    """A worker hangs. One of its threads may never end."""
