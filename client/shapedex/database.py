"""Connecting to a store, and the calls that apply to the entire store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from shapedex.backup import save_backup
from shapedex.collection import Collection
from shapedex.collection.base import Objects, fetch_settings
from shapedex.files import PathLike
from shapedex.messages import set_fields, to_json
from shapedex.shape import Box
from shapedex.transports import Connection, Progress
from shapedex.transports.factory import open_transport
from shapedex_proto.common.series import Normalization
from shapedex_proto.v1 import service_pb2 as api

if TYPE_CHECKING:
    from shapedex.results.sql import SqlResult


def connect(
    address: PathLike,
    token: str | None = None,
    *,
    timeout: float | None = None,
    ca_file: PathLike | None = None,
    progress: Progress | None = None,
    cluster: str | None = None,
) -> Database:
    """Open a store, creating it if necessary, or connect to a server.

    Args:
        address: A file path, `grpc://host:port` or `grpcs://host:port`. While a server has the file open, the
            connection is made to that server.
        token: The server's token; for a URL, `SHAPEDEX_TOKEN` by default.
        timeout: The time limit of a call, or of one batch of an `add`, in seconds.
        ca_file: PEM certificates to trust instead of the public roots; `SHAPEDEX_CA_FILE` by default.
        progress: Called as `progress(stage_name, completed, total)` during long calls.
        cluster: The address of a Dask scheduler, for a file that this process opens itself.
    """
    return Database(open_transport(address, token, timeout, ca_file, cluster), progress)


class Database(Connection):
    """A thread-safe connection to one store."""

    def create_collection(
        self,
        name: str,
        length: int | None = None,
        normalize: Normalization | None = None,
        word_length: int | None = None,
        alphabet: int | None = None,
        *,
        objects: Objects | None = None,
        region: Box | None = None,
        min_size: float | None = None,
        y_axis: Literal["up", "down"] | None = None,
        exist_ok: bool = False,
        temporary: bool = False,
    ) -> Collection:
        """Create an empty collection.

        Args:
            name: Unique in the store.
            length: The number of values in a series; 256 by default.
            normalize: "mean" (the default) or "zscore".
            word_length: The number of symbols in a SAX word; 20 by default.
            alphabet: The number of distinct SAX symbols; 4 by default.
            objects, region, min_size, y_axis: The defaults for `add`. The last three also apply to query files.
            exist_ok: Whether to return an existing collection whose settings agree with these arguments.
            temporary: Whether the collection is deleted when the store is next opened, as at a restart of its server.
        """
        request = api.CreateCollectionRequest(exist_ok=exist_ok, temporary=temporary)
        set_fields(
            request.collection,
            name=name,
            length=length,
            normalize=normalize,
            word_length=word_length,
            alphabet=alphabet,
            objects=objects,
            region=region,
            min_size=min_size,
            y_axis=y_axis,
        )
        return Collection(self, self.transport.call("CreateCollection", request).collection)

    def collection(self, name: str) -> Collection:
        """Return the existing collection `name`."""
        return Collection(self, fetch_settings(self.transport, name))

    def collections(self) -> list[Collection]:
        """Return all collections, ordered by name."""
        response = self.transport.call("ListCollections", api.ListCollectionsRequest())
        return [Collection(self, settings) for settings in response.collections]

    def delete_collection(self, name: str) -> None:
        """Delete the collection `name` with all its shapes and images."""
        self.transport.call("DeleteCollection", set_fields(api.DeleteCollectionRequest(), collection=name))

    def sql(
        self,
        text: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        max_rows: int | None = None,
        timeout: float | None = None,
    ) -> SqlResult:
        """Run one read-only statement and return its rows as tuples.

        Args:
            text: A SELECT statement, which may call the table functions.
            parameters: A sequence for `?` and `$1`, or a mapping for `$name`.
            max_rows: The maximum row count; 1,000,000 by default. A larger result is an error, and is never truncated.
            timeout: The time limit in seconds; 30 by default.
        """
        from shapedex.results.sql import SqlResult

        request = api.SqlRequest(parameters=to_json(parameters, "parameters"))
        set_fields(request, text=text, max_rows=max_rows, seconds=timeout)
        return SqlResult(b"".join([response.data for response in self.transport.stream("Sql", request)]))

    def register_functions(self, connection: Any) -> None:
        """Create shapedex's table functions, such as `search_shapes`, in `connection`, the caller's DuckDB connection.

        They are temporary: they last as long as the connection, and call this database while it is open.
        """
        from shapedex.sql.registration import FunctionRegistry

        FunctionRegistry(self).register_functions(connection)

    def backup(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a consistent copy of the store, and return its absolute path.

        Args:
            path: A file on this machine.
            overwrite: Whether to replace an existing file.
        """
        responses = self.transport.stream("Backup", api.BackupRequest(), self.progress)
        return save_backup(responses, Path(path).expanduser().resolve(), overwrite)

    def verify(self) -> tuple[int, int, int]:
        """Read and verify the entire store, and return its numbers of collections, images and shapes.

        A corrupt store raises `StoreError`.
        """
        [response] = self.transport.stream("Verify", api.VerifyRequest(), self.progress)
        return response.collection_count, response.image_count, response.shape_count

    def compact(self) -> tuple[int, int]:
        """Reclaim the space of deleted rows, and return the store's size in bytes before and after."""
        response = self.transport.call("Compact", api.CompactRequest())
        return response.size_before, response.size_after

    def close(self) -> None:
        """Close the connection. Later calls raise `StoreError`."""
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Database({self.transport.address!r})"
