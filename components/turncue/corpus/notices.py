"""What reading data has to tell the person who gave it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turncue.core.errors import TurncueError

_MAX_CHARACTERS = 600
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def one_line(text: str) -> str:
    """Users' cells and file names may hold anything, at any length."""
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]} ... {text[-_MAX_CHARACTERS // 2 :]}"
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@dataclass
class Notice:
    """Something that was passed over or worked out, and where: a row, a file or a source."""

    row: str
    cause: str

    def __post_init__(self) -> None:
        self.row, self.cause = one_line(self.row), one_line(self.cause)


Tell = Callable[[Notice], None]


def tell_nobody(_: Notice) -> None:
    pass


@contextmanager
def errors_about(path: Path | str) -> Iterator[None]:
    try:
        yield
    except TurncueError as error:
        raise TurncueError(one_line(f"{path}: {str(error).removeprefix(f'{path}: ')}")) from None


def first_few(names: Iterable[str], shown: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")


class BadRow(Notice):
    """A row that is left out."""
