"""Steps count along the longest path of a run, so a fan-out's width is bounded by dollars alone."""


class Path:
    """The highest step that has finished in a run, or in one branch of a fan-out.

    A branch starts from where the fan-out did, however long it then waits for a worker.
    """

    __slots__ = ("finished", "outer")

    def __init__(self, finished: int = 0, outer: "Path | None" = None) -> None:
        self.finished, self.outer = finished, outer

    def reach(self, step: int) -> None:
        path: Path | None = self
        while path is not None and path.finished < step:
            path.finished, path = step, path.outer
