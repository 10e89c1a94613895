"""Two-channel calls whose truth is known, assembled from single turns."""

from itertools import pairwise

import numpy as np

from turncue.audio.effects import at_level, coloured_noise, reverberate, synthetic_room
from turncue.core.clock import to_samples
from turncue.corpus.schema import Label


def assemble(user_rows, agent_rows, feedback_rows, rng, echo=False, greeting=True):
    """The audio (samples, 2), and each of the user's pauses as (its start, what it is)."""
    user, agent, truth, now = np.zeros(to_samples(900), np.float32), np.zeros(to_samples(900), np.float32), [], 0.5

    def place(channel, row, onset, until_s=None):
        first, last = row.spans[0][0], row.spans[-1][1]
        samples = at_level(row.samples()[to_samples(first) : to_samples(last + 0.03)], -26)[
            : until_s and to_samples(until_s)
        ]
        channel[to_samples(onset) :][: len(samples)] += samples
        return [(start - first + onset, end - first + onset) for start, end in row.spans]

    now = place(agent, agent_rows[0], now)[-1][1] + 0.5 if greeting else now
    for row in user_rows:
        spans = place(user, row, now)
        for (_, end), (resume, _) in pairwise(spans):
            if resume - end >= 0.25:
                truth.append((end, "hold"))
            if 0.6 < resume - end < 1.5:  # the agent cuts in, and gives way when the user carries on
                place(agent, agent_rows[rng.integers(len(agent_rows))], end + 0.45, until_s=resume - end)
        truth.append((spans[-1][1], "end"))
        reply = place(agent, agent_rows[rng.integers(len(agent_rows))], spans[-1][1] + rng.uniform(0.3, 1.3))
        if feedback_rows and reply[-1][1] - reply[0][0] > 3.5:
            truth.append(
                (place(user, feedback_rows[rng.integers(len(feedback_rows))], reply[0][0] + 1.5)[-1][1], "backchannel")
            )
        now = reply[-1][1] + rng.uniform(0.3, 1.5)
    if echo:
        user += 0.05 * np.roll(reverberate(agent, synthetic_room(rng), 0.7), to_samples(0.12))
    size = to_samples(now)
    return np.stack([side[:size] + at_level(coloured_noise(rng, size, 1), -62) for side in (user, agent)], 1), truth


def labelled_pauses(rows):
    """The same, from the rows that ingest made of a call."""
    endings = {Label.COMPLETE: "end", Label.BACKCHANNEL: "backchannel", Label.HOLDS: "unknown"}
    for row in rows:
        shift = float(row.id.rsplit("@", 1)[1]) - row.spans[0][0]
        yield from ((end + shift, "hold") for _, end in row.spans[:-1])
        yield row.spans[-1][1] + shift, endings[row.label]
