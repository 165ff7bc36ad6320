"""Steps count along the longest path of a run, so a fan-out's width is bounded by dollars alone."""

from msgspec import Struct


class Path(Struct, eq=False, gc=False):
    """The highest step that has finished in a run, or in one branch of a fan-out.

    A branch starts from where the fan-out did, however long it then waits for a worker.
    """

    finished: int = 0
    outer: "Path | None" = None

    def reach(self, step: int) -> None:
        path: Path | None = self
        while path is not None and path.finished < step:
            path.finished, path = step, path.outer
