"""A Pipecat bot that asks for a phone number and looks up an order. turncue decides its turns.

pip install ".[pipecat]" "pipecat-ai[runner,webrtc]"
OPENAI_API_KEY=... python examples/pipecat_bot.py      # then speak to it at http://localhost:7860
"""

import asyncio
import os

from loguru import logger
from pipecat.frames.frames import TTSSpeakFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.runner.types import RunnerArguments
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_transport import BaseTransport, TransportParams
from pipecat.workers.runner import WorkerRunner

from turncue import Event
from turncue.integrations.pipecat import turn_strategies

ORDERS = {"4152269018": "The order ships on Friday."}


async def find_order(params: FunctionCallParams, phone_number: str) -> None:
    """Finds the caller's latest order.

    Args:
        phone_number: Its ten digits, with nothing between them.
    """
    await asyncio.sleep(3)  # a slow database. A cough or an "okay" meanwhile disturbs nothing
    await params.result_callback(ORDERS.get(phone_number, "There is no order under that number."))


async def run_bot(transport: BaseTransport) -> None:
    key = os.environ["OPENAI_API_KEY"]
    settings = OpenAILLMService.Settings(system_instruction="You tell callers where their order is. Answer briefly.")
    stt, tts = OpenAISTTService(api_key=key), OpenAITTSService(api_key=key)
    llm = OpenAILLMService(api_key=key, settings=settings)

    strategies = turn_strategies()
    params = LLMUserAggregatorParams(user_turn_strategies=strategies)
    turns = LLMContextAggregatorPair(LLMContext(tools=[find_order]), user_params=params)
    pipeline = Pipeline([transport.input(), stt, turns.user(), llm, tts, transport.output(), turns.assistant()])
    worker = PipelineWorker(pipeline, params=PipelineParams(enable_metrics=True))

    @strategies.event_handler("on_decision")
    async def log_decision(_: object, event: Event, text: str) -> None:
        logger.info("{} ({:.2f}): {!r}", event.type, event.probability, text)

    @transport.event_handler("on_client_connected")
    async def greet(*_: object) -> None:
        # turncue sees that this asks for digits, and waits through the pauses between their groups.
        await worker.queue_frame(TTSSpeakFrame("Hello. What's your phone number?", append_to_context=True))

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_: object) -> None:
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


async def bot(arguments: RunnerArguments) -> None:
    """Pipecat's runner calls this for each caller."""
    from pipecat.runner.utils import create_transport

    params = {"webrtc": lambda: TransportParams(audio_in_enabled=True, audio_out_enabled=True)}
    await run_bot(await create_transport(arguments, params))


if __name__ == "__main__":
    from pipecat.runner.run import main

    main()
