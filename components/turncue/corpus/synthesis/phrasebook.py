"""A small grammar of what people say to voice agents, so that synthesis needs no text corpus."""

import re
import string
from random import Random

# Sounds that a voice would misread are given as phonemes. These are their spellings.
SPELLINGS = {"[[mˈhm]]": "mm-hm", "[[ʌmhˈʌm]]": "um-hum", "[[ˈʌːːm]]": "um", "[[ˈʌːː]]": "uh", "[[ˈæːːnd]]": "and"}
SPELLINGS |= {"[[hˈmm]]": "hmm", "[[mˈmm]]": "mm"}
FILLERS = ("um", "uh", "[[ˈʌːːm]]", "[[ˈʌːː]]", "[[ˈæːːnd]]", "er", "like", "you know", "let me see", "I mean", "so")
DANGLERS = ("and", "but", "the", "to", "because", "um", "uh", "with", "or", "my", "for")
BACKCHANNELS = (
    "yeah", "yeah", "yes", "yes", "okay", "okay", "right", "uh-huh", "uh-huh", "[[mˈhm]]", "[[ʌmhˈʌm]]", "sure",
    "I see", "yep", "got it", "alright", "oh okay", "yeah yeah", "oh", "good", "cool", "great", "wow", "exactly",
    "yeah", "okay", "right", "[[mˈhm]]", "[[hˈmm]]", "[[mˈmm]]", "yup", "ah", "aha", "oh yeah", "oh right", "nice",
    "true", "fine", "totally", "ah okay",
)  # fmt: skip
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_GRAMMAR = {
    "request": "{opener} {wish} {action}|{wish} {action} {when}|{wish} {action}|{ask} {action}, please?|"
    "{ask} {action} {when}?|{question}|{opener} {question}|{problem}.|{problem}. {ask} {action}?|"
    "{problem}, so {wish} {action}|{opener} this is {name}. {problem}.",
    "opener": "Hi,|Hello,|Well,|So,|Okay,|Good morning,|Sorry,|Actually,",
    "wish": "I'd like to|I need to|I want to|I was hoping to|I'm calling to|I'm trying to|I have to",
    "ask": "Can you|Could you|Would you|Can I|Could we",
    "action": "{verb} my {thing}|{verb} the {thing}|book a table for {count}|order {count} {goods}|"
    "send the {thing} to {name}|find a flight to {city}|speak to someone about my {thing}|"
    "get a ticket from {city} to {city}|add some {goods} to the list",
    "verb": "change|cancel|check|confirm|update|move|renew|track|pay for",
    "thing": "booking|order|appointment|subscription|delivery|invoice|reservation|prescription|ticket|payment|policy",
    "goods": "large pizzas|train tickets|light bulbs|bottles of water|sandwiches|batteries|blue shirts|notebooks",
    "question": "when does my {thing} expire?|how much is the {thing}?|where is my {thing}?|are you open {when}?|"
    "what's the weather in {city} {when}?|why was my {thing} cancelled?|is there a train to {city} {when}?",
    "problem": "my {thing} never arrived|I was charged twice for the {thing}|the {thing} has the wrong date on it|"
    "I can't log in to my account|I lost my card in {city}|that's not my address|the internet keeps dropping",
    "when": "today|tomorrow morning|next week|on {day}|this {day} at {count}|before the weekend|right now",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
    "count": "two|three|four|five|six|eight|ten|twelve",
    "city": "Boston|Leeds|Denver|Mumbai|Lisbon|Toronto|Sydney|Chicago|Nairobi|Glasgow|Seattle|Osaka",
    "name": "Maria|James|Priya|Chen|Olga|Samir|Laura|Kofi|Daniel|Yuki|Hannah|Pedro|Miller|Novak|Patel|Garcia|"
    "Evans|Okafor|Brooks|Singh|Tanaka|Reed|Murphy|Alex|Sam|Kim|Lee|Fischer|Costa|Ward|Nina|Omar",
    "street": "Maple|Station|Church|Harbour|Oak|Mill|Park|Victoria|Cedar|Union",
    "answer": "no|no|no|nope|stop|stop|wait|wait|hold on|hang on|no thanks|yes please|correct|that's wrong|"
    "thank you|goodbye|hello?|sorry?|what?|never mind|go back|cancel|repeat that|not really|that's all|maybe|"
    "stop it|wait a second|one moment|excuse me|no no|not that one|sorry, no|"
    "{day}|{count}|{city}|{name}|{when}|the {thing}|{count} o'clock",
    "number_opener": "my number is|it's|the number is|you can reach me on|my phone number is|call me on|"
    "the {thing} number is|my {secret} is|the {secret} is|that's|yes, it's|okay, so it's",
    "secret": "reference|account number|card number|pin|member number|zip code",
    "name_opener": "it's {name}, spelled|my name is {name}, that's|the last name is {name},|{name}, that is|"
    "my {name_kind} is {name}, that's|you spell it|that's spelled",
    "name_kind": "first name|family name|last name",
    "email_opener": "my email is|my email address is|it's|send it to|the email is",
    "email_middle": "dot {name}|dot {name}|underscore {name}|dash {name}|{name}",
    "domain": "at {host} dot {ending}",
    "host": "example|mail|home|work|inbox|web|office",
    "ending": "com|com|org|net|co dot UK",
}


def expand(template: str, rng: Random) -> str:
    """Fills each slot, such as {request} or {answer}, from the grammar."""
    return re.sub(r"\{(\w+)\}", lambda slot: expand(rng.choice(_GRAMMAR[slot[1]].split("|")), rng), template)


def request(rng: Random) -> str:
    return expand("{request}", rng)


def dictation(rng: Random) -> tuple[str, list[str]]:
    """Its kind, and the groups between which the speaker pauses."""

    def digits(count: int) -> str:
        return " ".join(rng.choices(_DIGITS, k=count))

    def letters(count: int) -> str:
        # Hyphens keep "A" a letter rather than an article.
        return "-".join(rng.choices(string.ascii_uppercase, k=count))

    kind = rng.choices(["digits", "spelling", "email", "address"], [8, 5, 5, 1])[0]
    first, *sizes = rng.choice([(3, 3, 4), (3, 3, 4), (3, 4), (2, 2, 2, 2), (3, 2, 4), (4, 4, 4), (3, 3, 3), (2, 3)])
    spelled = [letters(rng.randint(1, 3)) for _ in sizes]
    opener = "{number_opener}" if rng.random() < 0.8 else ""
    groups = {
        "digits": [f"{opener} {digits(first)}", *map(digits, sizes)],
        "spelling": [f"{{name_opener}} {letters(rng.randint(2, 3))}", *spelled],
        "email": ["{email_opener} {name}", f"{{email_middle}} {digits(rng.choice([0, 0, 2]))}", "{domain}"],
        "address": [f"I live at {digits(2)}", f"{{street}} {rng.choice(['Street', 'Road', 'Avenue'])}", "in {city}"],
    }[kind]
    return kind, [expand(group, rng) for group in groups]
