"""The library's statuses as exceptions. Each carries the library's own message."""


class Error(Exception):
    """A failure while running, such as of storage, or a loss that is not finite."""


class InvalidInput(Error, ValueError):
    """A model, data or a keyword that cannot be used."""


class NoPlan(Error):
    """No schedule meets the limits. The message names the nearest that does."""


class OutOfMemory(Error, MemoryError):
    """The system refused an allocation."""


class Cancelled(Error):
    """The work was stopped from elsewhere."""


BY_STATUS: dict[int, type[Error]] = {2: InvalidInput, 3: NoPlan, 4: OutOfMemory, 5: Cancelled}
