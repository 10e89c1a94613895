from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from turncue.core.config import Config

KEY_VARIABLE = "TURNCUE_JUDGE_KEY"


class JudgeConfig(Config):
    model: str = Field("HuggingFaceTB/SmolLM2-360M-Instruct", description="A chat model, or its name at `url`.")
    url: str | None = Field(None, pattern=r"^https?://[^@\s]+$", description="An OpenAI-compatible API, up to /v1.")
    concurrency: PositiveInt = Field(8, description="Requests to `url` at once.")
    retries: NonNegativeInt = 5
    timeout_s: PositiveFloat = 120

    @property
    def local_model(self) -> str | None:
        return None if self.url else self.model

    @property
    def identity(self) -> tuple[str, str | None]:
        """What its answers depend on."""
        return self.model, self.url
