from pydantic import ValidationError


class TurncueError(ValueError):
    """Something the user can fix. The message is one line that names the cause."""


class ModelFailure(RuntimeError):
    """The network could not take a step. The streams in that step cannot go on."""


def describe(error: ValidationError) -> str:
    """Every problem that pydantic found, on one line."""
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        message = message.removeprefix("Value error, ")
        problems.append(f"{where}: {message}" if where else message)
    return "; ".join(problems)
