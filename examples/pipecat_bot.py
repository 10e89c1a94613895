"""A Pipecat pipeline whose turns turncue decides. Bring your own transport and services."""

from typing import Any

from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams

from turncue.integrations.pipecat import turn_strategies


def pipeline(transport: Any, stt: Any, llm: Any, tts: Any, url: str | None = None) -> Pipeline:
    params = LLMUserAggregatorParams(user_turn_strategies=turn_strategies(url))
    turns = LLMContextAggregatorPair(LLMContext(), user_params=params)
    return Pipeline([transport.input(), stt, turns.user(), llm, tts, transport.output(), turns.assistant()])
