"""The blocking client. Only `_runtime` and `_transport` are written here; the build derives the rest from `aio`."""
