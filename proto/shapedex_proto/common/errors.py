"""The exceptions of shapedex, which are the same in embedded and remote mode."""


class Error(Exception):
    """The base of every shapedex error. `status` names the gRPC status code that carries it."""

    status = "INTERNAL"


class InvalidInput(Error, ValueError):
    """A file, array, option or SQL text is invalid."""

    status = "INVALID_ARGUMENT"


class LimitExceeded(Error):
    """An input or a result exceeds a documented limit."""

    status = "OUT_OF_RANGE"


class NotFound(Error, LookupError):
    """No such collection, shape, image or file."""

    status = "NOT_FOUND"


class AlreadyExists(Error):
    """The name or path already exists."""

    status = "ALREADY_EXISTS"


class Unauthenticated(Error):
    """The token is missing or invalid."""

    status = "UNAUTHENTICATED"


class PermissionDenied(Error):
    """The token is read-only and the call writes."""

    status = "PERMISSION_DENIED"


class StoreError(Error):
    """The store cannot be opened or written: it is locked, closed, of an unknown format or on a full disk."""

    status = "FAILED_PRECONDITION"


class Overloaded(Error):
    """The server is at capacity, and did not start the call."""

    status = "RESOURCE_EXHAUSTED"


class Unavailable(Error):
    """The server or the cluster cannot be reached."""

    status = "UNAVAILABLE"


class Timeout(Error, TimeoutError):
    """The call exceeded its timeout."""

    status = "DEADLINE_EXCEEDED"


class Cancelled(Error):
    """The client disconnected, or the server is shutting down."""

    status = "CANCELLED"


def create_error(status: str, message: str) -> Error:
    """Return the exception for the gRPC status code named `status`, with `message`."""
    return next((error_type for error_type in Error.__subclasses__() if error_type.status == status), Error)(message)
