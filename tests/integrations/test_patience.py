import pytest

from turncue.integrations.patience import Patience
from turncue.streaming.controls import Settings

NUMBER = "415 226 9018"


class Audio:
    settings = Settings()

    def update(self, **changes):
        self.settings = self.settings.changed(changes)


def after_a_whole_number(**apps):
    patience = Patience(audio := Audio(), is_automatic=True)
    patience.update(**apps)
    patience.agent_said("What's your phone number?")
    patience.user_said(NUMBER)
    return patience, audio


@pytest.mark.parametrize(
    "then",
    [
        lambda patience: patience.turn_ended(was_answer=True),
        lambda patience: patience.user_said(f"{NUMBER} but after five"),
        lambda patience: patience.update(min_silence_s=2),
    ],
)
def test_a_whole_number_shortens_the_timeout_until_something_else_happens(then):
    patience, audio = after_a_whole_number()
    patience.user_said(NUMBER)
    assert (audio.settings.expect, audio.settings.timeout_s) == (None, 0.96)
    then(patience)
    assert audio.settings.timeout_s is None


def test_it_leaves_the_apps_own_timeout_alone():
    patience, audio = after_a_whole_number(timeout_s=4)
    patience.turn_ended(was_answer=True)
    assert audio.settings.timeout_s == 4
