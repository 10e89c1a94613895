description: Tunes all of a model on real callers. From the model of release 0.1.0, it gives the bundled one.
start_from: bundled
data:
  dev_share: 0
  test_share: 0
  sources:
    getgoing: {copies: 2}
    phone_sentences: {copies: 3}
    dictation: {teacher: false, copies: 6}
    synthetic*: {teacher: false, copies: 2}
    librispeech*: {role: holds, teacher: false}
    common_voice_en: {copies: 2, teacher: false}
    esc10: {role: noise, dev_share: 0.05, test_share: 0.25}
    coughs: {role: noise}
    household: {role: noise}
    music: {role: noise}
    "*impulse_response*": {role: impulse_response}
    "*": {teacher: false}
label: {teacher: whisper}
scenes: {copies: 1, length_s: 10, overlap_hours: 6, replay_sample: false}
train: null
tune:
  pause_weights: {synthetic-*-dictation: 1, synthetic*: 0.3, commands: 0.3, acted_replies: 0.3, common_voice*: 0.7}
  batch_size: 4
  learning_rate: 2.0e-4
  weight_decay: 0.05
  teacher_weight: 0.3
  feature_dropout: 0.2
  # All of the tuned weights would do a little better on these corpora, and worse on those left out of training.
  share: 0.7
  checkpoint_steps: 250
  dev_examples: 64
evaluate: {smart_turn: true, wait_budgets_s: {low: 0.9, medium: 0.6, high: 0.45}}
