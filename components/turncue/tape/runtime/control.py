"""The control loop: the only writer of the tape. It has no threads and no clock."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from turncue.core.clauses import has_words
from turncue.tape.config import SpeechConfig
from turncue.tape.format.entries import (
    ENDS_A_CLAUSE,
    LEADS_TO_SPEAK,
    LEGAL_IN_LISTEN,
    LEGAL_IN_SPEAK,
    SILENCE,
    Entry,
    Kind,
    Tape,
    Token,
    agent,
    joined,
    separated,
    token,
)
from turncue.tape.runtime.player import Player
from turncue.tape.runtime.policy import DialoguePolicy

OnEntry = Callable[[Entry], None]


class _Written(NamedTuple):
    entry: Entry
    clause: int | None = None  # the player's clause, whose unheard part this holds


class Controller:
    """`on_decision` hears each entry as it is made. `on_settled` hears those that have left the model's context."""

    def __init__(
        self, policy: DialoguePolicy, player: Player, config: SpeechConfig, on_decision: OnEntry, on_settled: OnEntry
    ) -> None:
        self._policy, self._player, self._config = policy, player, config
        self._on_decision, self._on_settled = on_decision, on_settled
        self.heard: deque[Entry] = deque()
        # Not merged at the seams, so that a clause keeps its place even when nothing is left of its text.
        self._written: list[_Written] = []
        self._has_floor, self._turn_clauses, self._played_before_turn = False, 0, 0

    @property
    def tape(self) -> Tape:
        """As much of it as the model reads."""
        return _tape(self._written)

    @property
    def is_speaking(self) -> bool:
        return self._has_floor or bool(self._player.in_flight)

    def advance(self) -> bool:
        """Does one thing, or returns False if there is nothing to do."""
        if self.heard:
            entry, has_begun = self.heard.popleft(), self._player.samples_played > self._played_before_turn
            if self.is_speaking and entry == SILENCE:
                return True
            self._on_decision(entry)
            # Word by word, a user who has only paused may go on before the reply can be heard.
            if self.is_speaking and (has_begun or self._policy.perception == "word"):
                self._overlap(entry)
            else:
                self._written.append(_Written(entry))
                self._step()
        elif self._has_floor and self._player.in_flight < self._config.look_ahead:
            self._step()
        else:
            return False
        self._forget()
        return True

    def _step(self) -> None:
        tape = self.tape
        if not self._has_floor:
            self._write(self._policy.decide(tape, LEGAL_IN_LISTEN))
        elif self._turn_clauses >= self._config.max_turn_clauses:
            self._write(Token.FINISH)
        elif tape and tape[-1].kind is not Kind.TOKEN:
            self._write(self._policy.decide(tape, ENDS_A_CLAUSE))
        else:
            (text, ended_by), self._turn_clauses = self._policy.clause(tape), self._turn_clauses + 1
            if not has_words(text):
                self._write(ended_by)
                return
            self._written.append(_Written(agent(text), self._player.dispatch(text)))
            self._on_decision(agent(text))

    def _write(self, decision: Token) -> None:
        if decision is Token.START_SPEAKING and not self._player.in_flight:
            self._turn_clauses, self._played_before_turn = 0, self._player.samples_played
        self._written.append(_Written(token(decision)))
        self._has_floor = decision in LEADS_TO_SPEAK
        self._on_decision(token(decision))

    def _overlap(self, spoken: Entry) -> None:
        """The audio plays on during the decision, so its position is read only once."""
        if (position := self._player.position()) is None and not self._has_floor:  # the last clause has just ended
            self._written.append(_Written(spoken))
            self._step()
            return
        number, unheard = position or (-1, 0)
        place = next((n for n, one in enumerate(self._written) if one.clause == number), len(self._written))
        before, (playing, *tail) = self._written[:place], self._written[place:] or [_Written(agent(""))]
        text = playing.entry.text
        pre, post = text[: len(text) - unheard], text[len(text) - unheard :]
        # What the user said earlier in this clause was written after it, and must outlive the tail.
        said = separated([*(one.entry for one in tail if one.entry.kind is Kind.USER), spoken], Token.CONTINUE_SPEAKING)

        def up_to_the_user(heard: str, clause: int | None = None) -> list[_Written]:
            carries_on = [] if heard.strip() else [_Written(token(Token.CONTINUE_SPEAKING))]
            return [*before, _Written(agent(heard), clause), *carries_on, *map(_Written, said)]

        decision = self._policy.decide(_tape(up_to_the_user(pre)), LEGAL_IN_SPEAK)
        if decision is Token.CONTINUE_SPEAKING:
            rest = [one for one in tail if one.entry.kind is not Kind.USER]
            resumed = [_Written(token(decision)), _Written(agent(post), playing.clause)]
            self._written = [*up_to_the_user(pre), *resumed, *rest]
            self._on_decision(token(decision))
            return
        self._player.drop_after(number if decision is Token.FINISH else -1)
        self._written = up_to_the_user(text, playing.clause) if decision is Token.FINISH else up_to_the_user(pre)
        self._write(decision)

    def _forget(self) -> None:
        """Half of the context at a time, since each change of its start costs the whole cache."""
        if (length := self._policy.length(self.tape)) <= self._policy.room:
            return
        playing = position.clause if (position := self._player.position()) else -1
        while length > self._policy.room // 2 and len(self._written) > 1 and self._written[0].clause != playing:
            self._on_settled(entry := _stripped(self._written.pop(0).entry))
            length -= self._policy.length([entry])


def _stripped(entry: Entry) -> Entry:
    return agent(entry.text.strip()) if entry.kind is Kind.AGENT else entry


def _tape(written: list[_Written]) -> Tape:
    return joined(_stripped(one.entry) for one in written)
