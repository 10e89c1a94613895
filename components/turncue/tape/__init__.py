"""The dialogue tape: one language model that decides when to talk and what to say."""
