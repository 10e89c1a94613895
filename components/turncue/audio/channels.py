"""What a recording's channels hold: one talker, or the two sides of a call."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turncue.audio.spans import merge, runs
from turncue.core.clock import Samples, Span

_FRAME_S = 0.02
_OPPOSED, _IDENTICAL = -0.5, 0.9  # correlations of two waveforms
_UNUSED_POWER = 0.01  # of the loudest channel's
_FLOOR_PERCENTILE, _SPEECH_PERCENTILE = 10, 95
_ABOVE_FLOOR_DB, _QUIETEST_DB = 12, -60
_LOUD_DB, _AUDIBLE_DB = 15, 25  # below a channel's speech level
_ALONE_DB, _STRONGER_DB, _ECHO_S = 15, 6, 0.6  # margins by which speech is more than the other channel's echo
_MIN_ALONE_S, _MIN_ALONE_SHARE = 0.2, 0.01
_FAINT_SIDE_DB = 35  # a channel so far below the other holds only its own hiss and crackle
_UNRELATED = 0.35  # correlation of two channels' levels
_AGENT_PAUSE_S, _CLICK_S = 0.6, 0.1


def covariance(channels: np.ndarray) -> np.ndarray:
    """Not divided by the number of samples, so that those of a file's blocks add up."""
    centred = channels - channels.mean(axis=1, keepdims=True)
    return np.array([np.vecdot(centred, channel) for channel in centred], np.float64)


def mix_weights(covariances: np.ndarray) -> Samples:
    """The mean, except that a channel in opposite phase is turned over, and a silent one does not dilute the rest."""
    powers = covariances.diagonal()
    loudest = powers.argmax()
    opposed = covariances[loudest] < _OPPOSED * np.sqrt(powers[loudest] * powers)
    in_use = np.count_nonzero(powers >= _UNUSED_POWER * powers[loudest])
    return (np.where(opposed, -1, 1) / in_use).astype(np.float32)


def mix(channels: np.ndarray, weights: Samples) -> Samples:
    return np.einsum("c,cs->s", weights, channels)


@dataclass(frozen=True)
class ChannelSurvey:
    """A whole recording in outline, at a few megabytes an hour."""

    covariances: np.ndarray
    levels: np.ndarray  # (channels, frames), in dBFS
    frame_s: float

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], rate: int, channels: int) -> "ChannelSurvey":
        size, covariances = round(_FRAME_S * rate), np.zeros((channels, channels))
        powers, rest = [np.zeros((channels, 0), np.float32)], np.zeros((channels, 0), np.float32)
        for block in blocks:
            covariances += covariance(block)
            joined = np.concatenate([rest, block], axis=1)
            frames = joined.shape[1] // size
            powers.append(joined[:, : frames * size].reshape(channels, frames, size).var(axis=2))
            rest = joined[:, frames * size :]
        return cls(covariances, 10 * np.log10(np.concatenate(powers, axis=1) + 1e-10), size / rate)

    @property
    def has_separate_talkers(self) -> bool:
        loudest = int(self.covariances.diagonal().argmax())
        others = (channel for channel in range(len(self.levels)) if channel != loudest)
        return any(self._are_two_talkers(loudest, other) for other in others)

    @property
    def is_one_sound(self) -> bool:
        """Whether the first two channels are copies of each other."""
        (left, shared), (_, right) = self.covariances[:2, :2]
        return abs(shared) > _IDENTICAL * np.sqrt(left * right) and min(left, right) > _UNUSED_POWER * max(left, right)

    def playback(self, channel: int) -> list[Span]:
        """When the agent on that channel speaks, with its short pauses."""
        sounds = runs(self._below_speech_db(channel) < _AUDIBLE_DB, self.frame_s)
        return [(start, end) for start, end in merge(sounds, _AGENT_PAUSE_S) if end - start >= _CLICK_S]

    def _below_speech_db(self, channel: int) -> np.ndarray:
        """How far each frame is below the channel's own speech. Infinite where there is only its steady noise."""
        levels = self.levels[channel]
        if not levels.size:
            return levels
        sounding = levels > max(np.percentile(levels, _FLOOR_PERCENTILE) + _ABOVE_FLOOR_DB, _QUIETEST_DB)
        speech_db = np.percentile(levels[sounding], _SPEECH_PERCENTILE) if sounding.any() else 0
        return np.where(sounding, speech_db - levels, np.inf)

    def _are_two_talkers(self, first: int, second: int) -> bool:
        """They take turns, or one talks over the other. Microphones on one talker rise and fall together."""
        pair = self.levels[[first, second]]
        loud_frames = min(np.count_nonzero(self._below_speech_db(one) < _LOUD_DB) for one in (first, second))
        if loud_frames * self.frame_s < _MIN_ALONE_S or np.ptp(pair.max(axis=1)) > _FAINT_SIDE_DB:
            return False
        # Only the fainter is tested, since a distant microphone loses some of one talker's speech in its noise.
        fainter, louder = sorted((first, second), key=lambda channel: self.levels[channel].max())
        if self._speaks_alone(fainter, louder):
            return True
        audible = np.maximum(pair, pair.max(axis=1, keepdims=True) - _FAINT_SIDE_DB)
        return bool(np.corrcoef(audible)[0, 1] < _UNRELATED)

    def _speaks_alone(self, channel: int, other: int) -> bool:
        own, reach = self._below_speech_db(channel), round(_ECHO_S / self.frame_s)
        loud = own < _LOUD_DB
        padded = np.pad(self._below_speech_db(other), (reach, 0), constant_values=np.inf)
        lately = sliding_window_view(padded, reach + 1).min(axis=1)
        is_stronger = self.levels[channel] > self.levels[other] + _STRONGER_DB
        alone = np.count_nonzero(loud & is_stronger & (lately > own + _ALONE_DB))
        return bool(alone >= max(_MIN_ALONE_S / self.frame_s, _MIN_ALONE_SHARE * np.count_nonzero(loud)))
