"""Labels from transcripts: completeness, intent, and the shortest prefix that shows it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from turncue.core.clauses import CJK
from turncue.corpus.labelling.rows import BY_DEFAULT
from turncue.corpus.schema import Label, Row, Word
from turncue.hithink import questions
from turncue.hithink.config import IntentConfig
from turncue.llm.judge import open_judge, remembered

_PHRASE_WORDS, _PHRASE_PAUSE_S = (2, 4), 0.2
_OPENS_A_PHRASE = re.compile(
    r"(?:and|but|so|because|that|if|to|for|with|at|in|on|from|about|of|the|a|my)\b", re.IGNORECASE
)
_LONGEST_BACKCHANNEL_S = 1.5
_MAX_PHRASES = 8


def text_of(words: Sequence[Word]) -> str:
    """With no spaces in scripts that have none."""
    return re.sub(rf"(?<={CJK.pattern}) (?={CJK.pattern})", "", " ".join(word.word for word in words))


def as_heard(text: str) -> str:
    """A transcript's capitals and last mark would give away what the judge is to decide."""
    return text.lower().strip().rstrip(".?!,;: ")


def phrase_ends(words: Sequence[Word]) -> list[int]:
    """How many words there are up to the end of each phrase."""
    ends, (fewest, most) = [0], _PHRASE_WORDS
    for count, (word, following) in enumerate(pairwise(words), start=1):
        is_break = not word.word[-1:].isalnum() or following.start - word.end >= _PHRASE_PAUSE_S
        if is_break or count - ends[-1] >= (fewest if _OPENS_A_PHRASE.match(following.word) else most):
            ends.append(count)
    return [*ends[1:], len(words)]


class IntentLabeller:
    def __init__(self, config: IntentConfig, cache_file: Path) -> None:
        self._config, self._cache_file, self._judge = config, cache_file, open_judge(config.judge, cache_file)

    def label(self, rows: Sequence[Row]) -> list[Row]:
        """Only default labels are replaced. One that was given, or came from a call or a script, is only refined."""
        rows, judge = list(rows), self._config.judge.model
        unsure = {
            place: as_heard(row.text) for place, row in enumerate(rows) if row.text and row.label_how == BY_DEFAULT
        }
        for place, (is_complete, how) in zip(unsure, self.completeness(list(unsure.values())), strict=True):
            label = Label.HOLDS if is_complete is None else Label.COMPLETE if is_complete else Label.INCOMPLETE
            rows[place] = rows[place].model_copy(update={"label": label, "label_by": "model", "label_how": how})

        complete = {place: row for place, row in enumerate(rows) if row.text and row.label is Label.COMPLETE}
        intents = self._judge.choose(questions.INTENT, [as_heard(str(row.text)) for row in complete.values()])
        for (place, row), intent in zip(complete.items(), intents, strict=True):
            may_be_backchannel = place in unsure and row.spans[-1][1] - row.spans[0][0] <= _LONGEST_BACKCHANNEL_S
            label = Label.BACKCHANNEL if intent == questions.BACKCHANNEL and may_be_backchannel else Label.COMPLETE
            label = Label.RESPONSE if intent == questions.REQUEST else label
            how = f"{row.label_how or row.label_by}; intent by {judge}: {intent or 'no valid answer'}"
            by = row.label_by if label is row.label else "model"
            rows[place] = row.model_copy(update={"label": label, "label_by": by, "label_how": how})

        for place, words in self._prefixes(rows):
            how = f"{rows[place].label_how}; prefix by {judge}: {len(words)} words"
            rows[place] = rows[place].model_copy(update={"intent_time": words[-1].end, "label_how": how})
        return rows

    def completeness(self, texts: Sequence[str]) -> list[tuple[bool | None, str]]:
        """Whether each is complete, if that could be decided, and by what."""
        config = self._config

        def score(missing: list[str]) -> Iterator[str]:
            from turncue.llm.local import chat_model

            return map(str, chat_model(config.scorer).completeness(missing))

        scores = list(map(float, remembered(self._cache_file, config.scorer, texts, score)))
        low, high = config.incomplete_below, config.complete_above
        doubtful = [text for text, probability in zip(texts, scores, strict=True) if low <= probability <= high]
        reviews = dict(zip(doubtful, self._judge.choose(questions.COMPLETENESS, doubtful), strict=True))
        found: list[tuple[bool | None, str]] = []
        for text, probability in zip(texts, scores, strict=True):
            how = f"completeness by {config.scorer}: {probability:.3f}"
            if text not in reviews:
                found.append((probability > config.complete_above, how))
                continue
            how += f"; review by {config.judge.model}: {(review := reviews[text]) or 'no valid answer'}"
            found.append((None if review is None else review == questions.FINISHED, how))
        return found

    def _prefixes(self, rows: Sequence[Row]) -> Iterator[tuple[int, list[Word]]]:
        """Each round asks about one more phrase of every row that has shown no intent yet."""
        waiting = {
            place: (row.words, phrase_ends(row.words))
            for place, row in enumerate(rows)
            if row.words and row.intent_time is None and row.label in (Label.RESPONSE, Label.INCOMPLETE)
        }
        for phrase in range(_MAX_PHRASES):
            asked = {place: words[: ends[phrase]] for place, (words, ends) in waiting.items() if phrase < len(ends)}
            answers = self._judge.choose(questions.PREFIX, [as_heard(text_of(words)) for words in asked.values()])
            for (place, words), answer in zip(asked.items(), answers, strict=True):
                if answer == questions.REQUEST:
                    del waiting[place]
                    yield place, words
        # The whole of a request shows its intent, whatever was said of its parts.
        yield from ((place, words) for place, (words, _) in waiting.items() if rows[place].label is Label.RESPONSE)
