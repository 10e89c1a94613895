kind: tape
description: A dialogue tape model on SmolLM2, from your calls and chats, on two cores.
data: {dev_share: 0.1, test_share: 0.2}
calls: {learn_punctuator: true}
tape:
  perception: word
  window: 256
  chat_overlaps: 0.45
  prompt: Write a voice assistant's tape.
speech: {beams: 1, temperature: 0.5, yield_bias: 1.6}
train:
  tokens: 100000
  call_share: 0.33
  alpha: 0.7
  cancel_leaning: true
  tau: 0.25  # at 1, a model this small ends far too many clauses
  batch_size: 2
  learning_rate: 5.0e-4
  warmup_share: 0.05
  checkpoint_steps: 50
  dev_examples: 8
evaluate: {max_call_tokens: 30000, max_chat_tokens: 5000, max_untuned_call_tokens: 2000}
