"""What kind of answer the agent's last utterance asks for.

These are rules on English wording. A wrong `yes_no` cuts a caller off, so they say nothing when in doubt.
"""

import re

from turncue.bundle.policy import Expect
from turncue.integrations.spoken_digits import figures_of, final_digits, passes_luhn

_LAST_CHARACTERS = 600
_MOST_STATEMENTS_AFTER = 2  # as in "What's your PIN? It has four digits. Take your time."

_FILLER = (
    r"(?:and|but|so|now|then|also|well|ok|okay|alright|all right|right|great|sure|yes|yeah|thanks|first|next|finally"
    r"|lastly|just|sorry|oh|um|uh|er|erm)"
)
_CLAUSE = rf"(?:^|[,;:] )(?:{_FILLER},? )*"
_AUXILIARY = r"(?:(?:is|are|was|were|do|does|did|have|has|had|would|could|should)(?:n't)?|am|will|can|shall|may)"
_SUBJECT = r"(?:i|you|he|she|it|we|they|this|that|these|those|there|the|your|everything)\b"
_POLAR = rf"{_CLAUSE}{_AUXILIARY} {_SUBJECT}"
_WH_WORD = r"(?:what|which|where|when|who|whom|whose|why|how)\b"
_WH = rf"{_CLAUSE}(?:(?:to|from|for|at|on|in|with|by) )?{_WH_WORD}"
_GIVE = (
    r"(?:give|tell|provide|read|share|say|repeat|enter|state|verify|confirm|specify|spell|type|key|dial|supply|send"
    r"|let (?:me|us) (?:know|have)|remind|describe|explain|start|(?:walk|talk) me"
    r"|(?:help|assist) (?:me|us)(?: out)? with)"
)
_SOFTLY = r"(?:(?:please|kindly|just|also|first|still|only|quickly|possibly|perhaps|now|happen to|go ahead and),? )*"
_NEEDS = (
    rf"\b(?:i|we)(?:'ll| will|'d| would|'m| am|'re| are| do)? {_SOFTLY}(?:(?:going to|gonna|will) )?(?:need|require) "
    r"(?:to (?:know|get|have|take|confirm|verify|check|ask(?: you)? for) |either |is )?"
    r"(?:your|the|an?|some|both|two|three|that you)\b"
)
_REQUEST = (
    rf"\b(?:can|could|would|will) you,? {_SOFTLY}(?:be able to )?{_GIVE}|\byou mind \w+ing\b"
    rf"|\bif you (?:can|could|would) {_SOFTLY}{_GIVE}|\b(?:are you able|(?:need|like|ask|get) you) to {_SOFTLY}{_GIVE}"
    rf"|(?:{_CLAUSE}|\bplease (?:do |[^,]* and )?){_SOFTLY}{_GIVE}\b"
    rf"|\b(?:(?:can|could|may) (?:i|we)|if (?:i|we) (?:can|could)) {_SOFTLY}"
    r"(?:have|get(?! you\b)|take|grab|ask|know|confirm|check|verify|start|begin|request|collect)\b"
    rf"|{_NEEDS}|\blet(?: me|'s) {_SOFTLY}(?:get|have|take|grab|start with) your\b|\bdidn't (?:catch|get) your\b"
)
# As in "And your date of birth.", where a transcript has no question mark.
_NAMES_IT = rf"^(?:{_FILLER},? )*your(?: \w+){{0,2}} (?:number|address|birth|code)\W*$"
# A caller who is asked whether they have their order number reads it out.
_ASKS_FOR = (
    rf"{_REQUEST}|\b(?:what|which)\b|\b(?:do you {_SOFTLY}(?:have|know|remember)|have you got|is there an?)\b"
    rf"|{_CLAUSE}(?:your|the)\b(?=[^,]*(?:\?|,? please\W*$))|{_NAMES_IT}"
)
# As in "Order number, please."
_FRAGMENT = r"^[^,]{0,30}(?:,? please\b|\b(?:number|address|birth|zip code)\?)"
# As in "I've texted you a code. Could you read it to me?"
_POINTS_BACK = r"\b(?:read|give|share|provide)(?: me)? (?:it|that|them)(?: (?:back|out|to|with|for|when)\b|\W*$)"
_OFFERS = rf"{_CLAUSE}(?:(?:would|do) you (?:also )?(?:like|want|need)|(?:shall|should) i|want)\b"

_NUMBER = (
    r"(?<= )(?<!\ba )(?<!\bthe )(?<!total )(?<!maximum )(?<!minimum )\bnumbers?\b(?! (?:of|\d))"
    r"|\b(?:an?|the) number (?:again|on|for|to|where|that|you|we|i)\b|\bwhat(?: is|'s) the number\b(?! of)"
    r"|(?<= )(?<!dress )(?<!qr )(?:zip|pass)?code\b"
    r"|(?<!mail )(?<!photo )(?<!\ban )\bid\b|\b(?:booking|order|payment|your) reference\b|\blast (?:four|4) of\b"
    r"|\b(?:digits?|pin|cvv|cvc|ssn|iban|zip|date of birth|birth ?date|dob|(?:expiry|expiration) date)\b"
)
# "An email" and "the email we sent" are messages.
_EMAIL = (
    r"\bemail (?:address|id)|\buser ?name\b"
    r"|\b(?:your|their|his|her|what|which|and|or|'s)(?: (?!the\b|an\b|by\b)[\w-]+){0,2} email\b(?! inbox)"
    r"|\b(?:best|good|the \w+ed) email\b|\bemail (?:on|of|for|associated|linked|registered|(?:that )?(?:you )?used?)\b"
)
_DICTATED: dict[Expect, str] = {
    "address": r"(?<!mail )(?<!web )(?<!ip )(?<!to )\baddress\b(?! (?:you\W*$|this|that issue))|\bpost(?:al)? ?code\b",
    "spelling": _EMAIL,
    "digits": _NUMBER,
}
# What follows these is a reason, a condition or where a code went, and not the thing asked for.
_ASIDE = (
    r"(?<=\w),? (?:if(?! (?:you|i|we) c(?:an|ould))|whether|when|once|why|how|because|so (?:that|i|we)"
    r"|sent|texted)\b.*"
)
_SPELL = (
    r"\b(?:you|please|mind)\b[^.?]{0,25}\bspell(?:ing)?\b|^spell\b|\bhow(?:'s| is| are)\b.{0,25}\bspel(?:led|t)\b"
    r"|\b(?:what(?:'s| is)|have|get|confirm) the (?:\w+ )?spelling\b|\bletter by letter\b"
    r"|\bhow (?:to|do i|does \w+) spell\b"
)
# The agent says the value itself, and only asks whether it is right.
_READS_BACK = (
    r"\d[\d -]{2,}|@|\b(?:is|as|still) (?:\d|correct|right|the same)|\bthat (?:your|the) .* is\b"
    r"|\b(?:is|as) (?:(?:[a-z]|zero|one|two|three|four|five|six|seven|eight|nine)[ ,-]+){2}"
    r"|\b(?:confirm|verify)(?: that)? you(?:'re|'d| are| want| would)\b|: you\b"
)
_OPEN = (
    r"\bhow (?:can|may|could|might) (?:i|we) (?:\w+ )?(?:help|assist|be of)"
    r"|\bwhat (?:can|may) (?:i|we) (?:do for|help|assist)"
    r"|\bwhat(?:'s| has)? (?:brings|brought) you\b"
    r"|\bwhat(?: seems to be|'s| is) the (?:problem|issue|matter|trouble|reason)"
    r"|\bwhat(?:'s| has| is)? (?:been )?(?:happened|happening|going on)\b|\b(?:describe|explain|elaborate)\b"
    r"|\btell (?:me|us) (?:a (?:little |bit |little bit ))?(?:more|about|why)\b|\b(?:walk|talk) me through\b"
    rf"|{_CLAUSE}why (?!not|don't){_AUXILIARY}\b"
)
# In form these ask for yes or no, but a caller answers with a choice or with details.
_INVITES_MORE = (
    rf"\bor\b(?! not?\b)|\bany(?:thing|where|one|body)?\b"
    r"|\b(?:else|other|something|in mind|prefer\w*|particular|specific)\b"
    rf"|\b(?:is|are) there\b|\b(?:do you|you happen to) (?:know|remember|recall|have)\b|\b{_WH_WORD}"
    r"|\b(?:can|could|may) (?:i|we) (?:help|assist|be of)\b|\b(?:can|could) you\b|\byou (?:please|kindly)\b"
)
_ASKS_IF_RIGHT = (
    r"\b(?:is|was|does|did) (?:that|this|it|everything)(?: all)? (?:sound |look )?"
    r"(?:correct|right|ok|okay|alright|good)\W*$"
    r"|\b(?:you|your|the|is|to|for)\b.*, (?:right|correct)\?$|\byes or no\b"
)
_ASKS_TO_CONFIRM = (
    rf"(?:{_CLAUSE}|\bplease |\b(?:can|could|would) you ){_SOFTLY}confirm"
    r"(?:[:,]| that\b| if\b| the following\b| (?:the|your|these|this) (?:order|details)\b| you\b)"
)


def expected_answer(agent_text: str) -> Expect | None:
    """None when unsure, or outside English."""
    if not (requests := _last_requests(agent_text)):
        return None
    kinds = [_kind_of(request) for request in requests]
    if kinds[-1] == "yes_no":
        return "yes_no" if set(kinds) == {"yes_no"} else None
    if dictated := [kind for kind in kinds if kind in _DICTATED]:
        return dictated[-1]
    if re.search(_POINTS_BACK, requests[-1]) and re.search(_NUMBER, _plain(agent_text)):
        return "digits"
    return kinds[-1]


def is_whole_number(transcript: str, agent_text: str) -> bool:
    """Whether the user has said all of the number that the agent asked for, and nothing else was asked."""
    requests = _last_requests(agent_text)
    if len(requests) != 1 or re.search(r"\b(?:and|then|followed by)\b", re.sub(_CLAUSE, " ", requests[0])):
        return False
    request, digits = requests[0], final_digits(transcript)
    if (stated := re.search(r"(\w+)[ -]digits?\b", request)) and (length := figures_of(stated[1])):
        return digits.isdigit() and len(digits) == int(length) and not re.search(r"\b(?:or|to) \w+[ -]digit", request)
    if re.search(r"\b(?:phone|telephone|mobile|cell|contact|callback|reach you|call you)\b", request):
        # North America's, India's and Britain's. A shorter one that begins with 0 or + may go on.
        return bool(re.fullmatch(r"(?:\+?1)?[2-9]\d{9}|0[1-9]\d{9}", digits))
    if re.search(r"\bcard number\b|\bnumber on\b.*\bcard\b", request):
        return bool(re.fullmatch(r"3[47]\d{13}|\d{16}", digits)) and passes_luhn(digits)
    if re.search(r"\bsocial security number\b|\bssn\b|\brouting number\b", request):
        return bool(re.fullmatch(r"\d{9}", digits))
    return bool(re.search(r"\bzip\b", request) and re.fullmatch(r"\d{5}", digits))


def _plain(agent_text: str) -> str:
    """Its end, with one spelling of each mark and no full stop inside a sentence."""
    text = re.sub(r'[*_"]', "", agent_text[-_LAST_CHARACTERS:].lower().replace("\u2019", "'"))
    text = re.sub(r"\b(mr|mrs|ms|dr|st|[ap]\.m)\.", r"\1", re.sub(r"[\u2013\u2014]| - ", ", ", text))
    return " ".join(re.sub(r"\be[ -]mail", "email", text.replace("\u2011", "-")).split())


def _last_requests(agent_text: str) -> list[str]:
    """The last run of sentences that ask for something."""
    requests: list[str] = []
    for statements_after, sentence in enumerate(reversed(re.split(r"(?<=[.?!]) ", _plain(agent_text)))):
        if _is_request(sentence):
            requests.insert(0, sentence)
        elif requests or statements_after == _MOST_STATEMENTS_AFTER:
            break
    return requests


def _is_request(sentence: str) -> bool:
    # A transcript of speech may have no question marks.
    begins_as_question = (
        rf"^(?:{_FILLER},? )*(?:{_AUXILIARY} {_SUBJECT}|{_WH_WORD}(?:'s|(?: \w+){{0,2}} {_AUXILIARY}\b))"
    )
    return bool(re.search(rf"\?|{begins_as_question}|{_REQUEST}|{_NAMES_IT}|,? please\W*$|\byes or no\b", sentence))


def _kind_of(request: str) -> Expect | None:
    if re.search(_SPELL, request) and not re.search(rf"{_OFFERS}|\bdid i\b", request):
        return "spelling"
    if kind := _dictated_kind(request):
        return kind
    if re.search(_OPEN, request) and not re.search(_OFFERS, request):
        return "open"
    return "yes_no" if _wants_yes_or_no(request) else None


def _dictated_kind(request: str) -> Expect | None:
    if re.search(f"{_OFFERS}|{_ASKS_IF_RIGHT}", request):
        return None
    if asking := re.search(_ASKS_FOR, request):
        asked = re.sub(_ASIDE, "", request[asking.start() :])
    elif re.search(_FRAGMENT, request) and not re.search(_POLAR, request):
        asked = request
    else:
        return None
    if re.search(_READS_BACK, re.sub(r"\d+[ -]digit", "digit", asked)):
        return None
    return next((kind for kind, wording in _DICTATED.items() if re.search(wording, asked)), None)


def _wants_yes_or_no(request: str) -> bool:
    if re.search(_WH, request):
        return False
    if re.search(_ASKS_IF_RIGHT, request) or re.search(_ASKS_TO_CONFIRM, request):
        return not re.search(r"\bor\b(?! not?\b)", request)
    # Without a question mark it may be a fragment, or misheard.
    question = re.search(rf"{_POLAR}.*\?", request)
    return bool(question and not re.search(f"{_REQUEST}|{_INVITES_MORE}", request[question.start() :]))
