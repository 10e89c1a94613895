description: The base of the bundled model, from pretrained models and the corpora that its model card lists.
data:
  dev_share: 0
  test_share: 0
  sources:
    librispeech*: {role: holds, copies: 2, dev_share: 0.05}
    common_voice*: {copies: 4}
    # The teacher takes most pauses between digits for ends.
    synthetic-kokoro-dictation: {teacher: false, copies: 3}
    synthetic-piper-dictation: {teacher: false, copies: 2}
    synthetic-kokoro-*: {copies: 4}
    wake_words: {copies: 2}
    esc10: {role: noise, copies: 4, dev_share: 0.05, test_share: 0.25}
    "*impulse_response*": {role: impulse_response}
    speechocean762: {use: held_out}
    an4: {use: held_out}
    coffee_orders: {use: test}
label: {teacher: smart-turn}
sleep: {}
scenes: {copies: 1, overlap_hours: 22}
model:
  backbone: {layers: 1, feed_forward: 512}
encoder:
  max_steps: 7500
  batch_size: 4
  learning_rate: 6.0e-4
  teacher_weight: 0.65
  cue_weight: 0.08
  checkpoint_steps: 500
  dev_examples: 32
align: {epochs: 1, max_steps: 1200, batch_size: 8, learning_rate: 1.0e-3, languages: [en], checkpoint_steps: 500, dev_examples: 256}
train:
  epochs: 1
  # At full weight, synthetic pauses cost real speakers more cut-offs.
  pause_weights: {synthetic-*-dictation: 1, synthetic-*: 0.1, wake_words: 0.2}
  batch_size: 4
  learning_rate: 6.0e-4
  weight_decay: 0.05
  teacher_weight: 0.65
  feature_dropout: 0.35
  checkpoint_steps: 1000
  dev_examples: 128
evaluate: {smart_turn: true, wait_budgets_s: {low: 0.9, medium: 0.7, high: 0.45}}
gate: {min_turns_ended: 0.99, max_mean_wait_s: 0.7, max_noise_accepted: 0.03}
