"""A replica's live streams: how one begins, and what is left to do when it ends."""

import asyncio
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor

from fastapi import WebSocket

from turncue.canary.config import most_shadowed
from turncue.corpus.captures import Live
from turncue_flows.serving.capture import Recorder
from turncue_flows.serving.control.plan import CallReport
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.replica.batcher import Batcher
from turncue_flows.serving.replica.call import Call, ModelRun
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.models import Models
from turncue_flows.serving.replica.sockets import Sockets
from turncue_flows.serving.settings import CaptureSettings, ServerSettings

_MAX_UNSTORED_CALLS = 200


class Streams:
    def __init__(
        self, sockets: Sockets, models: Models, settings: ServerSettings, metrics: Metrics, admission: Admission
    ) -> None:
        self._sockets, self._models, self._settings, self._metrics = sockets, models, settings, metrics
        self._admission, self._batcher = admission, Batcher(metrics, admission, self._failed)
        self._storing = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._unstored: set[Recorder] = set()
        self._shadowed = 0

    async def serve(self, socket: WebSocket) -> None:
        await self._sockets.admit(socket, self._admission.wait_for_room)
        options = protocol.StreamOptions.model_validate(dict(socket.query_params))
        routing = self._models.route(may_shadow=self._shadowed < most_shadowed(self._admission.open_streams))
        call = Call(routing, options, self._settings.idle_s, self._metrics, wake=self._batcher.wake, on_end=self._ended)
        # Drawn from the call's id, so that all of its connections are kept or none.
        if (capture := self._settings.capture) and options.capture and random.Random(call.id).random() < capture.share:
            try:
                call.recorder = self._recorder(capture, call, options)
            except OSError:
                self._metrics.capture_failures.inc()
        self._admission.opened()
        self._shadowed += call.shadow is not None
        with self._sockets.holding(call):
            await call.run(socket)

    async def wait_until_stored(self) -> None:
        while self._admission.open_streams or self._unstored:
            await asyncio.sleep(0.02)

    def _recorder(self, capture: CaptureSettings, call: Call, options: protocol.StreamOptions) -> Recorder:
        model = call.answering.model
        opening = Live(
            call_id=call.id,
            caller_id=options.caller_id,
            started=round(time.time(), 3),
            model_ref=model.name if model.name.startswith("models:") else self._settings.model,
            model_digest=model.digest,
            offset=options.offset,
            settings=dict(options.changes()),
        )
        is_named = bool(options.caller_id) or not call.id.startswith(protocol.MADE_UP_ID)
        return Recorder(capture, options.sample_rate, options.encoding, model.name, opening, is_named=is_named)

    def _failed(self, run: ModelRun) -> None:
        """Told at once, since a shadow's call may go on for hours."""
        if run.call.trial:
            self._models.report(CallReport(run.call.trial, run.role, {}, failed=True))
        run.call.fail(run)

    def _ended(self, call: Call) -> None:
        self._admission.closed()
        self._shadowed -= call.shadow is not None
        self._report(call)
        if call.recorder and len(self._unstored) >= _MAX_UNSTORED_CALLS:
            self._metrics.capture_failures.inc()
        elif call.recorder:
            self._unstored.add(call.recorder)
            self._storing.submit(self._store, call.recorder)

    def _report(self, call: Call) -> None:
        if any(run.failed for run in call.runs):
            return  # that was told at once
        answering, *shadows = call.runs
        own = answering.proxy_metrics
        report = CallReport(call.trial, answering.role, own.values(), failed=False)
        self._models.report(report._replace(turns=own.turns, seconds=answering.stream.seconds))
        for run in shadows:
            assert call.shadow
            pairs = call.shadow.pairs(own, run.proxy_metrics)
            self._models.report(CallReport(call.trial, run.role, run.proxy_metrics.values(), False, pairs))

    def _store(self, recorder: Recorder) -> None:
        try:
            recorder.store()
        except Exception as error:
            logging.getLogger("ray.serve").warning("a call was not captured: %s", error)
            self._metrics.capture_failures.inc()
        self._unstored.discard(recorder)
