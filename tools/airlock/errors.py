"""Failures that end the command with a message, and the exit statuses of its own."""

STATUS_WRONG_CALL = 2
STATUS_TIMEOUT = 124
STATUS_CRASH = 125


class AirlockError(Exception):
    """Something went wrong on the way. The message names the cause and the remedy."""

    status = STATUS_CRASH


class UsageError(AirlockError):
    """The call itself is wrong."""

    status = STATUS_WRONG_CALL


class RunFailed(AirlockError):
    """A boot did not give what we started it for. Of its statuses, only a time-out is passed on."""

    def __init__(self, message: str, run_status: int) -> None:
        super().__init__(message)
        if run_status == STATUS_TIMEOUT:
            self.status = STATUS_TIMEOUT
