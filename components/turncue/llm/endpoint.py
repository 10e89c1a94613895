"""A judge behind an OpenAI-compatible API."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from turncue.core.errors import TurncueError
from turncue.llm.config import KEY_VARIABLE, JudgeConfig
from turncue.llm.judge import Message, Question

_RETRIED_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_MAX_ANSWER_TOKENS = 4096  # a reasoning model thinks before even one word
_MAX_REASONING_TOKENS = 16384  # OpenAI's models may spend thousands that they never show

Settings = dict[str, int]


class Endpoint:
    def __init__(self, config: JudgeConfig) -> None:
        self._config, self._url = config, f"{str(config.url).rstrip('/')}/chat/completions"
        retry = Retry(
            config.retries,
            allowed_methods=["POST"],
            status_forcelist=_RETRIED_STATUSES,
            backoff_factor=0.5,
            raise_on_status=False,
        )
        # What most servers understand. Those that want something else say so in their first reply.
        self._settings: Settings = {"temperature": 0, "max_tokens": _MAX_ANSWER_TOKENS}
        self._session = requests.Session()
        self._session.mount(self._url, HTTPAdapter(pool_maxsize=config.concurrency, max_retries=retry))
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            self._session.headers["Authorization"] = f"Bearer {key}"

    def answers(self, opening: list[Message], texts: Sequence[str], question: Question | None) -> Iterator[str]:
        with ThreadPoolExecutor(self._config.concurrency, thread_name_prefix="judge") as pool:
            yield from pool.map(self._answer, ([*opening, {"role": "user", "content": text}] for text in texts))

    def _answer(self, messages: list[Message]) -> str:
        response = self._post(messages, settings := self._settings)
        while response.status_code == 400 and (amended := _amended(settings, response.text)):
            response = self._post(messages, settings := amended)
        if response.status_code != 200:
            body = " ".join(response.text.split())[:200]
            cause = f"set {KEY_VARIABLE}" if response.status_code in (401, 403) else body
            raise TurncueError(f"the judge at {self._url} answers with status {response.status_code}: {cause}")
        self._settings = settings
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError):
            raise TurncueError(f"the judge at {self._url} does not answer with a chat completion") from None

    def _post(self, messages: list[Message], settings: Settings) -> requests.Response:
        body: dict[str, Any] = {"model": self._config.model, "messages": messages, **settings}
        try:
            return self._session.post(self._url, json=body, timeout=self._config.timeout_s, allow_redirects=False)
        except requests.RequestException as error:
            raise TurncueError(f"the judge at {self._url} does not answer ({type(error).__name__})") from None


def _amended(settings: Settings, refusal: str) -> Settings | None:
    """OpenAI's reasoning models refuse these one at a time. A gateway keeps an error's text, if not its code."""
    amended = dict(settings)
    if "max_completion_tokens" in refusal and "supported" in refusal and "max_tokens" in settings:
        del amended["max_tokens"]
        amended["max_completion_tokens"] = _MAX_REASONING_TOKENS
    elif "temperature" in refusal and "temperature" in settings:
        del amended["temperature"]
    else:
        return None
    return amended
