"""The values in a user's row, however they were typed, and in the layouts of Smart Turn, Easy Turn and eot-bench."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import langcodes
from pydantic import TypeAdapter

from turncue.core.errors import TurncueError
from turncue.corpus.readers.columns import Fields
from turncue.corpus.schema import Interval, Label

_BLANKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "<none>", "-", "\\n"})
_TERMINAL_CODES = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
_NO_LANGUAGE = "zxx"
_SPLITS = {"training": "train", "validation": "dev", "valid": "dev", "val": "dev", "development": "dev", "eval": "test"}
_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|training|dev|val|valid|validation|test)(?:set)?(?![a-z])")
_LANGUAGES = {"cn": "zh", "jp": "ja"}  # countries, which are often given for them
_LABELS = {"eot": "complete", "hold": "incomplete"}
_TRUTHS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], "complete")
_TRUTHS |= dict.fromkeys(["false", "no", "n", "0", "0.0"], "incomplete")
# Smart Turn's and Easy Turn's clips are sorted into folders, such as incomplete-endfiller.
_LABEL_FOLDER = re.compile(r"(complete|incomplete|backchannel)(-(mid|end|no)filler)*")
# Easy Turn ends each transcript with its label. "Wait" asks the agent to stop, which is a complete request.
_TAG = re.compile(r"<(complete|incomplete|backchannel|wait)>$", re.IGNORECASE)


class _Silence(Interval, extra="ignore"):
    label: str | None = None


def _tidied(name: str, value: str) -> str:
    if name == "audio":
        return value.strip()
    # A transcript keeps its full-width punctuation.
    value = unicodedata.normalize("NFC" if name == "text" else "NFKC", value)
    return " ".join(_TERMINAL_CODES.sub("", value).split())


def cleaned(fields: Fields) -> Fields:
    stripped = {name: _tidied(name, value) if isinstance(value, str) else value for name, value in fields.items()}
    kept = {
        name: value
        for name, value in stripped.items()
        if value is not None and value == value and value != ""
        # "None" is something that a caller may say.
        if name == "text" or not isinstance(value, str) or value.lower() not in _BLANKS
    }
    if tag := isinstance(kept.get("text"), str) and _TAG.search(kept["text"]):
        kept |= {"text": kept["text"][: tag.start()].strip(), "label": tag[1].lower().replace("wait", "complete")}
    return kept


def _word(value: Any) -> str | None:
    return None if value is None else re.sub(r"[\s-]+", "_", str(value).lower().rstrip("."))


def split(fields: Fields) -> str | None:
    given = _word(fields.get("split"))
    return given and _SPLITS.get(given, given)


def split_in_name(name: str) -> str | None:
    found = {_SPLITS.get(word, word) for word in _SPLIT_IN_NAME.findall(name.lower())}
    return found.pop() if len(found) == 1 else None


def text(fields: Fields, name: str) -> str:
    """A column of whole numbers turns into one of floats when some are missing, and 7.0 is then speaker 7."""
    value = fields[name]
    if isinstance(value, list | dict):
        raise TurncueError(f"{name} must be one value, not a {type(value).__name__}")
    return str(value) if name == "text" else re.sub(r"^(\d+)\.0$", r"\1", str(value))


def language(fields: Fields) -> str | None:
    """As a BCP-47 tag, also if it was given as en_US, eng or <EN>, or by its English name as in Lhotse's recipes."""
    if "language" not in fields:
        return None
    name, *rest = re.split("[-_]", str(fields["language"]).strip("<>."))
    name = _LANGUAGES.get(name.lower(), name.lower())
    if re.fullmatch("[a-z]{3}", name):
        name = langcodes.standardize_tag(name, macro=True)
    elif len(name) > 3:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        name = TO_LANGUAGE_CODE.get(name, name)
    return "-".join([name, *rest])


def label(fields: Fields, role: str | None) -> Fields:
    if role:
        return {"label": Label(role), "label_by": "rule", "label_how": "the role of its source"}
    given = _given_label(fields)
    if given in list(Label):
        by, how = _word(fields.get("label_by")) or "people", str(fields.get("label_how", "given"))
        return {"label": Label(given), "label_by": by, "label_how": how}
    if _word(fields.get("language")) == _NO_LANGUAGE:
        return {"label": Label.NOISE, "label_by": "rule", "label_how": "its language is none"}
    if given is not None:
        raise TurncueError(f"label {fields['label']!r} is not one of {', '.join(Label)}, hold or eot")
    return {}


def _given_label(fields: Fields) -> str | None:
    given, truth = _word(fields.get("label")), _word(fields.get("is_complete"))
    given = given and _LABELS.get(given, given)
    if truth is None:
        return given
    if (implied := _TRUTHS.get(truth) or _LABELS.get(truth, truth)) not in (Label.COMPLETE, Label.INCOMPLETE):
        raise TurncueError(f"whether it is complete must be true or false, not {fields['is_complete']!r}")
    if given in list(Label) and Label(given).is_finished_turn != (implied == Label.COMPLETE):
        raise TurncueError(f"its label is {given}, but another column says that it is {implied}")
    return given or implied


def label_of_folder(file: Path | None, top: Path) -> Fields:
    """From the nearest folder that is named after a label, from `top` down."""
    folders = file.parent.relative_to(top.parent).parts if file and file.parent.is_relative_to(top) else ()
    for name in reversed(folders):
        if named := _LABEL_FOLDER.fullmatch(name.lower()):
            return {"label": Label(named[1]), "label_by": "people", "label_how": "the name of its folder"}
    return {}


def number(fields: Fields, name: str) -> float | None:
    if name not in fields:
        return None
    text = str(fields[name])
    if clock := re.fullmatch(r"(?:(\d\d?):)?([0-5]?\d):([0-5]\d(?:[.,]\d+)?)", text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise TurncueError(f"{name} {text!r} is ambiguous; write it with a decimal point and no thousands separator")
    if not re.fullmatch(r"\+?(\d{1,20}([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        raise TurncueError(f"{name} {text!r} is not a number of 0 or more")
    return float(text.replace(",", "."))


def whole(fields: Fields, name: str) -> int | None:
    if (value := number(fields, name)) is not None and not (value.is_integer() and value < 2**31):
        raise TurncueError(f"{name} {fields[name]!r} is not a whole number that it could be")
    return None if value is None else int(value)


def listing(fields: Fields, name: str) -> Any:
    value = fields.get(name)
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise TurncueError(f"{name} must be a JSON list, such as [[0.2, 1.4], [1.9, 3.0]]") from None


def from_silences(fields: Fields, duration: float) -> Fields:
    """eot-bench marks the silences of a turn. The last is its end, unless it is labelled a hold."""
    silences = TypeAdapter(list[_Silence]).validate_python(listing(fields, "silence_spans"))
    if any(silence.label == "eot" for silence in silences[:-1]):
        raise TurncueError("a silence before the last is labelled eot; give each turn a row of its own")
    ends = bool(silences) and silences[-1].label != "hold"
    edges = [0.0, *(edge for silence in silences for edge in (silence.start, silence.end)), duration]
    spans = list(zip(edges[::2], edges[1::2], strict=True))[: -1 if ends else None]
    speech = [(start, end) for start, end in spans if end - start > 0.01]
    made = {"label_by": "people", "label_how": "given"}
    return {"speech": speech, "label": Label.COMPLETE if ends else Label.INCOMPLETE, **made}
