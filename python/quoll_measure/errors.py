"""The failures that end a command with a message. cli.py turns them into exit statuses."""

from __future__ import annotations


class Failure(Exception):
    exit_status = 1


class UsageError(Failure):
    """A wrong flag, file or key. It says nothing about the server, so it is never recorded as a result."""

    exit_status = 2


class ServerFailure(Failure):
    """A server did not start, or did not complete a request."""


class Unavailable(ServerFailure):
    """Status 503: a server is loading, stopping or overloaded."""


class ContextFull(ServerFailure):
    """A server refused a prompt as too long, or cut it."""
