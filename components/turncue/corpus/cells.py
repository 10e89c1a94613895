"""The values in a user's row, however they were typed, and in the layouts of Easy Turn and eot-bench."""

import json
import re
from typing import Any

from pydantic import TypeAdapter

from turncue.corpus.manifests import Fields
from turncue.corpus.schema import Interval, Label
from turncue.errors import TurncueError

_BLANKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
_NO_LANGUAGE = "zxx"
_SPLITS = {"training": "train", "validation": "dev", "valid": "dev", "val": "dev", "development": "dev", "eval": "test"}
# Easy Turn ends each transcript with its label. "Wait" asks the agent to stop, which is a complete request.
_TAG = re.compile(r"\s*<(complete|incomplete|backchannel|wait)>$", re.IGNORECASE)


class _Silence(Interval, extra="ignore"):
    label: str | None = None


def cleaned(fields: Fields) -> Fields:
    stripped = {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}
    kept = {
        name: value
        for name, value in stripped.items()
        if value is not None and value == value and value != ""
        # "None" is something that a caller may say.
        if name == "text" or not isinstance(value, str) or value.lower() not in _BLANKS
    }
    if tag := _TAG.search(str(kept.get("text", ""))):
        kept |= {"text": kept["text"][: tag.start()], "label": tag[1].lower().replace("wait", "complete")}
    return kept


def _word(value: Any) -> str | None:
    return None if value is None else re.sub(r"[\s-]+", "_", str(value).lower())


def split(fields: Fields) -> str | None:
    given = _word(fields.get("split"))
    return given and _SPLITS.get(given, given)


def language(fields: Fields) -> str | None:
    """As a BCP-47 tag, also if it was given as en_US, or by its English name as in Lhotse's recipes."""
    if "language" not in fields:
        return None
    name, *rest = re.split("[-_]", str(fields["language"]))
    if len(name) > 3:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        name = TO_LANGUAGE_CODE.get(name.lower(), name)
    return "-".join([name.lower(), *rest])


def label(fields: Fields, role: str | None) -> Fields:
    given = _word(fields.get("label"))
    if role:
        return {"label": Label(role), "label_by": "rule", "label_how": "the role of its source"}
    if given in list(Label):
        made = {
            "label_by": _word(fields.get("label_by")) or "people",
            "label_how": str(fields.get("label_how", "given")),
        }
        return {"label": Label(given), **made}
    if _word(fields.get("language")) == _NO_LANGUAGE:
        return {"label": Label.NOISE, "label_by": "rule", "label_how": "its language is none"}
    if given is not None:
        raise TurncueError(f"label {fields['label']!r} is not one of {', '.join(Label)}")
    return {}


def number(fields: Fields, name: str) -> float | None:
    if name not in fields:
        return None
    text = str(fields[name])
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise TurncueError(f"{name} {text!r} is ambiguous; write it with a decimal point and no thousands separator")
    if not re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        raise TurncueError(f"{name} {text!r} is not a number of 0 or more")
    return float(text.replace(",", "."))


def listing(fields: Fields, name: str) -> Any:
    value = fields.get(name)
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        raise TurncueError(f"{name} must be a JSON list, such as [[0.2, 1.4], [1.9, 3.0]]") from None


def from_silences(fields: Fields, duration: float) -> Fields:
    """eot-bench marks the silences of a turn. The last is its end, unless it is labelled a hold."""
    silences = TypeAdapter(list[_Silence]).validate_python(listing(fields, "silence_spans"))
    if any(silence.label == "eot" for silence in silences[:-1]):
        raise TurncueError("a silence before the last is labelled eot; give each turn a row of its own")
    ends = bool(silences) and silences[-1].label != "hold"
    edges = [0.0, *(edge for silence in silences for edge in (silence.start, silence.end)), duration]
    spans = list(zip(edges[::2], edges[1::2], strict=True))[: len(silences) + (not ends)]
    speech = [(start, end) for start, end in spans if end - start > 0.01]
    made = {"label_by": "people", "label_how": "given"}
    return {"speech": speech, "label": Label.COMPLETE if ends else Label.INCOMPLETE, **made}
