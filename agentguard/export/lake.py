"""Where Parquet files go: a folder or an object store. A file there is whole or absent."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentguard.runtime.errors import UserError
from agentguard.runtime.extras import needs_extra

with needs_extra("parquet"):
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.fs  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]


class Lake:
    def __init__(self, destination: str) -> None:
        self._given = destination
        self.shown = re.sub(r"(?<=://).*@|(?<=.)\?.*", "", destination)
        """The destination without the credentials that a URL may hold."""
        if not destination.strip():
            raise UserError("The destination is empty. Give a folder, or a URL such as s3://...")
        with self.explaining_errors():
            if "://" in destination:
                self._files, self._root = pyarrow.fs.FileSystem.from_uri(destination)
            else:
                self.shown = destination
                self._files = pyarrow.fs.LocalFileSystem()
                self._root = Path(destination).expanduser().resolve().as_posix()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = str(getattr(error, "strerror", None) or error).replace(self._given, self.shown)
            raise UserError(f"Cannot export to {self.shown}: {cause}") from None

    def footer(self, name: str) -> dict[bytes, bytes]:
        """The key-value metadata of a Parquet file; empty if it is missing or damaged."""
        try:
            with self._files.open_input_file(self._path(name)) as file:
                return dict(pq.read_metadata(file).metadata or {})
        except (FileNotFoundError, pa.ArrowInvalid):
            return {}

    @contextmanager
    def replacing(self, name: str) -> Iterator[str]:
        """A local path to write, which becomes the file `name` if the block does not raise."""
        target = self._path(name)
        if isinstance(self._files, pyarrow.fs.LocalFileSystem):
            # Readers skip a name that starts with a dot and does not end in .parquet.
            draft = Path(target).with_name(f".{os.urandom(8).hex()}.tmp")
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield str(draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        else:
            with tempfile.TemporaryDirectory() as folder:
                yield (local := str(Path(folder, "draft")))
                pyarrow.fs.copy_files(local, target, destination_filesystem=self._files)

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"
