"""Which keys of a recipe a stage depends on, found by watching its `settings` read them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.recipe import BaseRecipe
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.workdir import Workdir

_Key = tuple[str, ...]


class _Watched:
    """Stands in for a section of a recipe. `opened` gets the sections that are looked into, and `read` the rest."""

    def __init__(self, section: BaseModel, key: _Key, opened: set[_Key], read: set[_Key]) -> None:
        self._section, self._key, self._opened, self._read = section, key, opened, read

    def __getattr__(self, name: str) -> Any:
        value, key = getattr(self._section, name), (*self._key, name)
        if name not in type(self._section).model_fields:
            self.read_whole()  # a method or a property may use any of it
        elif isinstance(value, BaseModel):
            self._opened.add(key)
            return _Watched(value, key, self._opened, self._read)
        else:
            self._read.add(key)
        return value

    def model_dump(self, **options: Any) -> dict[str, Any]:
        dumped = self._section.model_dump(**options)
        self._read.update((*self._key, name) for name in dumped)
        return dumped

    def read_whole(self) -> None:
        self._read.add(self._key)


def keys_read(reader: Callable[[Run[Any]], Any], recipe: BaseRecipe, workdir: Workdir) -> set[str]:
    """As DVC names them, such as `train` or `data.dev_share`. The sample stands in for the data, which is not read."""
    opened, read = set[_Key](), set[_Key]()
    on_sample = recipe.model_copy(update={"data": recipe.data.model_copy(update={"paths": []})})
    run = Run(on_sample, workdir, Mirror(workdir.root), ExitStack())
    run.recipe = cast(BaseRecipe, _Watched(on_sample, (), opened, read))
    to_jsonable_python(reader(run), fallback=_Watched.read_whole)
    # Of such a section it asked only whether the recipe has one.
    read |= {key for key in opened if not any(other[: len(key)] == key != other for other in opened | read)}
    return {".".join(key) for key in read}


def without_repeats(keys: set[str]) -> list[str]:
    """A section covers its keys."""
    return sorted(key for key in keys if not any(key.startswith(f"{other}.") for other in keys))
