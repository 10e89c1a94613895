kind: tape
description: A dialogue tape model on SmolLM2, from your calls and chats, on two cores.
data: {dev_share: 0.1, test_share: 0.2}
tape:
  window: 256
  chat_overlaps: 0.3
  prompt: Write a voice assistant's tape.
speech: {beams: 1, temperature: 0.5}
train:
  tokens: 850000
  call_share: 0.8
  alpha: 0.75
  cancel_leaning: true
  tau: 0.125  # at 1, a model this small ends far too many clauses
  batch_size: 4
  learning_rate: 2.5e-4
  warmup_share: 0.03
  checkpoint_steps: 100
  patience: 3
  dev_examples: 32
evaluate: {max_call_tokens: 50000, max_chat_tokens: 8000}
