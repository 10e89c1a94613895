"""Pipecat's services for each vendor, set up to reach the stand-ins on loopback."""

from contextlib import asynccontextmanager

import pytest
from pipecat.audio.utils import create_stream_resampler
from pipecat.services.cartesia.stt import CartesiaSTTService
from pipecat.services.elevenlabs.stt import ElevenLabsRealtimeSTTService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService

from vendors import Vendors


def steady(service):
    """Pipecat 1.15's resampler drops the 70 ms that it holds whenever a busy machine stalls it for 0.2 s."""
    service._resampler = create_stream_resampler(clear_after_secs=None)
    return service


def openai_realtime(host):
    return steady(OpenAIRealtimeSTTService(api_key="key", base_url=f"ws://{host}/v1/realtime"))


def openai_segmented(host):
    return OpenAISTTService(api_key="key", base_url=f"http://{host}/v1")


def elevenlabs(host):
    class WithoutTLS(ElevenLabsRealtimeSTTService):
        async def _websocket_connect(self, uri, **options):
            return await super()._websocket_connect(uri.replace("wss:", "ws:"), **options)

    return WithoutTLS(api_key="key", base_url=host)


def cartesia(host):
    return CartesiaSTTService(api_key="key", base_url=f"ws://{host}")


def deepgram(host):
    pytest.importorskip("deepgram")
    from pipecat.services.deepgram.stt import DeepgramSTTService

    service = DeepgramSTTService(api_key="key", base_url=f"ws://{host}")
    # Given an address that it cannot use, Pipecat 1.15 falls back on Deepgram's own.
    url = getattr(service, "_url", None) or service._client._client_wrapper.get_environment().production
    assert url.startswith(f"ws://{host}")
    return service


def recognised_by(service):
    @asynccontextmanager
    async def setting(call):
        async with Vendors(["finished-1"]).running() as host:
            yield {"stt": service(host)}

    return setting


RECOGNISERS = (openai_realtime, openai_segmented, elevenlabs, cartesia, deepgram)
