"""What the judge is asked about a transcript."""

from turncue.llm.judge import Question

REQUEST, STATEMENT, BACKCHANNEL = "request", "statement", "feedback"
FINISHED = "finished"

COMPLETENESS = Question(
    "Say whether a speaker has finished their sentence, or was cut off in the middle of it.",
    (FINISHED, "cut"),
    (
        ("set a timer for ten minutes", FINISHED),
        ("i was wondering if you could", "cut"),
        ("my brother lives in the", "cut"),
        ("the food there was pretty good", FINISHED),
        ("okay", FINISHED),
        ("what time does", "cut"),
        ("where is my parcel", FINISHED),
        ("we went there and um", "cut"),
    ),
    (
        *("is it going to rain", "turn off the lights", "she never called back", "it costs twenty dollars"),
        *("is it going to", "please turn off the", "she said that her", "how do i"),
    ),
)
INTENT = Question(
    "Classify what a person said to a voice assistant. A request asks for an answer or an action. A statement only "
    "tells something. Feedback is a brief sound or word that shows that they are listening.",
    (REQUEST, STATEMENT, BACKCHANNEL),
    (
        ("set a timer for ten minutes", REQUEST),
        ("my brother lives in ohio now", STATEMENT),
        ("uh-huh", BACKCHANNEL),
        ("the food there was pretty good", STATEMENT),
        ("what time does the bank close", REQUEST),
        ("oh okay", BACKCHANNEL),
        ("i need to change my address", REQUEST),
        ("we used to go there every summer", STATEMENT),
        ("wait stop", REQUEST),
    ),
    (
        *("is it going to rain", "turn off the lights", "how do i reset my password", "i'd like a taxi to the station"),
        *("the shop closes at nine", "it costs twenty dollars", "she never called back", "your parcel has arrived"),
        *("right", "mm", "yes", "i see"),
    ),
)
PREFIX = Question(
    "These are the first words that a person has said to a voice assistant. Say whether they already show a request "
    "for an answer or an action, or whether that is still unclear.",
    (REQUEST, "unclear"),
    (
        ("can you", REQUEST),
        ("yeah", "unclear"),
        ("the other day", "unclear"),
        ("what time", REQUEST),
        ("okay so", "unclear"),
        ("i need", REQUEST),
        ("right, but that's wrong", REQUEST),
        ("well my brother", "unclear"),
        ("play some", REQUEST),
    ),
    (*("could you tell", "how much", "turn off", "i'd like"), *("right", "last week", "um so", "she was")),
)
