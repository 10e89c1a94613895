"""The pools of talk, under the names by which the overlap test set reads them."""

from collections.abc import Sequence
from types import SimpleNamespace

from turncue.corpus.pools import talk_pools
from turncue.corpus.schema import Row


class Talk(SimpleNamespace):
    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Talk":
        pools = talk_pools(rows)
        return cls(feedback=pools["backchannel"], **pools)
