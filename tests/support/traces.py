"""Traces of two models whose decisions are known."""

import numpy as np

from turncue.bundle.policy import Policy
from turncue.corpus.schema import Label
from turncue.evaluation.reports.report import BEFORE, MODEL
from turncue.evaluation.traces import Clip, Trace
from turncue.streaming.events import FrameProbabilities

BOTH = {MODEL: Policy(), BEFORE: Policy()}


def probabilities(p_ends):
    """0.8 s of speech and 0.8 s of quiet for each. The last goes on to the end."""
    steps = np.zeros((20 * len(p_ends) + 35, len(FrameProbabilities._fields)), np.float32)
    steps[:, 2] = 1
    for index, p_end in enumerate(p_ends):
        steps[20 * index :, 1] = p_end
        steps[20 * index : 20 * index + 10, :2] = 1, 0
    return steps


def turn(ours, theirs=None, label=Label.COMPLETE):
    """Each model's probability of an end in each pause, and after the last speech."""
    spans = [(1.6 * index, 1.6 * index + 0.8) for index in range(len(ours))]
    clip = Clip("a", "calls", "en", 16000, label, spans, spans[-1][1])
    return Trace(clip, {MODEL: probabilities(ours), BEFORE: probabilities(theirs or ours)})
