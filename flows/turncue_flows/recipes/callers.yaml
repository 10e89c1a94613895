description: Trains stage two again, on real callers. From the model of release 0.1.0, it gives one like the bundled one.
start_from: bundled
data:
  dev_share: 0
  test_share: 0
  sources:
    getgoing: {copies: 0, as_recorded: 2}
    phone_sentences: {as_recorded: 2}
    dictation: {teacher: false, copies: 4, as_recorded: 2}
    common_voice_en: {as_recorded: 1}
    common_voice*: {teacher: false, copies: 0, as_recorded: 1}
    synthetic*: {teacher: false, copies: 2}
    commands: {teacher: false}
    acted_replies: {teacher: false}
    echo_residue: {teacher: false}
    esc10: {role: noise, dev_share: 0.05, test_share: 0.25}
    coughs: {role: noise, copies: 3, as_recorded: 1}
    household: {role: noise, as_recorded: 1}
    music: {role: noise}
    "*impulse_response*": {role: impulse_response}
# Its scores only keep the holds that sound like ends from being stretched.
label: {teacher: whisper}
sleep: {}
scenes: {copies: 1, length_s: 10, overlap_hours: 4, replay_sample: false}
train:
  epochs: 1
  pause_weights:
    synthetic-*-dictation: 0.4
    synthetic*: 0.15
    # Turns of one word teach that any early pause is an end.
    getgoing: 0.6
    commands: 0
    acted_replies: 0
    common_voice_multilingual: 0.3
  # Synthetic pauses teach patience. Counted from their start, they cost real speakers more cut-offs.
  pauses_count_after_s: {synthetic*: 0.6}
  batch_size: 4
  learning_rate: 5.0e-4
  weight_decay: 0.05
  teacher_weight: 0
  feature_dropout: 0.3
  checkpoint_steps: 1000
evaluate:
  smart_turn: true
  wait_budgets_s: {low: 0.9, medium: 0.6, high: 0.45}
  # Chosen on dev rows and simulated far-field talk.
  thresholds:
    interrupt: 0.75
    barge_in: {faint_trust: 1, faint_not_addressed: 0.05, far_field: 0.05, accept: 0.9, mean_accept: 0.7}
gate: {min_turns_ended: 0.99, max_mean_wait_s: 0.7, max_noise_accepted: 0.03}
