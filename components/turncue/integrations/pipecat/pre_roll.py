"""How much of the user's audio a realtime service keeps.

On an interruption it clears its input, but for the last `start_secs` of the VAD's parameters and a margin. A VAD
interrupts at once. turncue may take a second or more, so it changes `start_secs` to cover the sound that it is judging.
"""

from collections.abc import Awaitable, Callable

from pipecat.audio.vad.vad_analyzer import VADParams

_MARGIN_S = 0.3  # the services' own
_BETWEEN_SOUNDS_S = 1.5  # the detector may lag by about this much
_WHILE_JUDGING_S = 10


class OwnVADParams(VADParams):
    """Tells turncue's from those of a VAD that the app has kept."""


class PreRoll:
    def __init__(self, announce: Callable[[OwnVADParams], Awaitable[None]]) -> None:
        self._announce = announce
        self._cut: OwnVADParams | None = None  # on its way, to drop a sound that is over
        self._has_passed = False

    async def sound_began(self) -> None:
        self._cut = None
        await self._announce(OwnVADParams(start_secs=_WHILE_JUDGING_S))

    async def sound_ended(self, ago_s: float) -> None:
        self._cut, self._has_passed = OwnVADParams(start_secs=max(0, ago_s - _MARGIN_S)), False
        await self._announce(self._cut)

    def params_passed(self, params: VADParams) -> None:
        self._has_passed |= params is self._cut

    async def audio_passed(self) -> None:
        """A service applies `start_secs` only when audio comes."""
        if self._cut and self._has_passed:
            self._cut = None
            await self._announce(OwnVADParams(start_secs=_BETWEEN_SOUNDS_S))
