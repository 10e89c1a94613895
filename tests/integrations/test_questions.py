import pytest

from turncue.integrations.questions import expected_answer, is_whole_number

ASKED = {
    "digits": [
        "What's your card number?",
        "Thanks, Dr. Lee. Could I get the best number to reach you on? Take your time.",
        "Please read me the 6-digit code that we sent.",
        "I\u2019ll need your **account number** to look that up.",
        "And your zip code?",
        "Order number, please.",
        "Do you have your order number handy?",
        "Can you confirm your name and date of birth for me?",
        "what is your phone number",
        "What are the last 4 digits of your card?",
        "What's your phone number? And who am I speaking to?",
        "Can I get you to confirm your date of birth?",
        "Sorry, I didn't catch your zip code.",
        "Would you mind giving me your member ID?",
        "We're going to need your permit number.",
        "I'll need either the meter number or your voter ID.",
        "Do you perhaps have the parcel number?",
        "Is there a number where we can reach you?",
        "Let me grab your room number.",
        "So could you please give me your phone number?",
        "Please open the letter and read me the activation code.",
        "What's the code that we sent to your email?",
        "I've texted you a code. Could you read it to me?",
        "Okay, and your date of birth.",
        "What's your account number, so that I can find your address?",
    ],
    "spelling": [
        "Could you spell that for me?",
        "How do you spell your last name?",
        "How is that spelled?",
        "How do I spell that?",
        "Please do give me your work e-mail.",
        "What's your email address?",
        "May I have your email, please?",
        "Could you give me the email on the account?",
    ],
    "address": [
        "What's the delivery address?",
        "Which address should we send it to?",
        "Okay, and can I take your home address, please.",
        "What address would you like it sent to?",
        "What is the address you moved to?",
    ],
    "yes_no": [
        "Shall I book it?",
        "Your number is 555 0100. Is that correct?",
        "Is your phone number still 555 0100?",
        "So your address is 12 Elm Street, right?",
        "Can you confirm that your zip code is 15213?",
        "Would you like their phone number?",
        "Do you want me to spell the address?",
        "I found one at 5 p.m. on Friday\u2014does that work for you?",
        "Please confirm: a table for two at noon.",
        "Is this your address?",
        "Please confirm that you'd like it sent to this address.",
    ],
    "open": ["Hello! How can I help you today?", "Tell me more about the noise.", "Can you describe the problem?"],
    None: [
        "",
        "Your order number is 4471.",
        "I have sent it to your email address.",
        "Would you like tea or coffee?",
        "Can you tell me your name?",
        "Do you know when it arrived?",
        "Is there anything else I can do?",
        "Where are you leaving from? Is it Boston?",
        "What number of guests should I put down?",
        "How should I address you?",
        "What is the total number in your party?",
        "What does the email say?",
        "Please send us an email.",
        "Please tell me if your address changes.",
        "Do you have a photo ID?",
        "There is a label on the back. Could you read it to me?",
        "Can you confirm your reference number is B K seven?",
        "Can I be of service?",
        "is the one that leaves at noon",
        "Would you please restart the router?",
        "Is it urgent? I see. I have booked it. You will get a text. Goodbye.",
        "¿Cuál es su número de teléfono?",
        "Is dat uw adres?",
        "Was ist Ihre PIN?",
        "Quel est votre email ?",
        "Uw pin?",
        "请问您的电话号码是多少?",
    ],
}


@pytest.mark.parametrize(("text", "kind"), [(text, kind) for kind, texts in ASKED.items() for text in texts])
def test_the_kind_of_answer_follows_the_question(text, kind):
    assert expected_answer(text) == kind


PHONE, CARD = "And what's your phone number?", "What's your card number?"


@pytest.mark.parametrize(
    ("transcript", "question", "is_whole"),
    [
        ("It's (412) 555-0134.", PHONE, True),
        ("oh it's four one two, triple five, um, oh one thirty-four", PHONE, True),
        ("one eight hundred five five five oh one double nine", PHONE, True),
        ("07700 900123", PHONE, True),
        ("07700 90012", PHONE, False),
        ("+44 7700 9001", PHONE, False),
        ("412 555", PHONE, False),
        ("412 555, no, sorry, 0134", PHONE, False),
        ("412 555 0134 extension", PHONE, False),
        ("412 555 0134", "What's your phone number and your name?", False),
        ("4111 1111 1111 1111", CARD, True),
        ("4111 1111 1111 1112", CARD, False),
        ("4111 1111 11", CARD, False),
        ("3782 822463 10005", CARD, True),
        ("nineteen eighty", "What are the last four digits of your card number?", True),
        ("123", "What's the three or four digit code?", False),
        ("15213", "Your zip code, please?", True),
        ("4125550134", "What's your order number?", False),
        ("", "", False),
    ],
)
def test_a_number_is_whole_only_if_no_more_can_follow(transcript, question, is_whole):
    assert is_whole_number(transcript, question) is is_whole
