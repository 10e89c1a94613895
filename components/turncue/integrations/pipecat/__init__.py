"""Pipecat: turn strategies that are also its VAD, and an analyzer that takes Smart Turn's place."""

from turncue.integrations.pipecat.analyzer import TurncueAnalyzer
from turncue.integrations.pipecat.reports import TurncueFrame, TurncueMetricsData
from turncue.integrations.pipecat.strategies import TurncueStrategies, turn_strategies

__all__ = ["TurncueAnalyzer", "TurncueFrame", "TurncueMetricsData", "TurncueStrategies", "turn_strategies"]
