# The recipe that `dvc repro` runs. Change it here, or with `dvc exp run -S KEY=VALUE`.
name: quickstart
kind: turnfsm
seed: 0
storage: null
cache_days: 14.0
data_workers: null
check_room: true
compute:
  device: auto
  workers: 1
  threads: null
  zero_stage: 0
  precision: auto
  offload: none
  max_failures: 2
data:
  paths: [components/turncue/corpus/sample_corpus]
  corrections: null
  sources:
    librispeech*:
      role: holds
    '*impulse_response*':
      role: impulse_response
  user_channel: null
  dev_share: 0.1
  test_share: 0.1
  max_bad_share: 0.25
label:
  teacher: []
  whisper: openai/whisper-base
  padding_stride: 16
  aligner: openai/whisper-base
intent: null
start_from: bundled
scenes:
  room_share: 0.45
  room_wet: [0.05, 0.7]
  recorded_room_share: 0.8
  noisy_share: 0.85
  snr_db: [8.0, 45.0]
  hiss_slope: [0.0, 2.2]
  hiss_only_share: 0.65
  hiss_under_noise: [0.0, 0.5]
  babble_share: 0.08
  babble_snr_db: [8.0, 28.0]
  colour_share: 0.5
  level_db: [-44.0, -16.0]
  telephone_share: 0.35
  copies: 2
  length_s: 14.0
  overlap_hours: 0.5
  replay_sample: true
  sound_share: 0.16
  fragment_share: 0.08
  long_lead_share: 0.05
  playback_share: 0.25
  brief_playback_factor: 3.0
  brief_playback_max_share: 0.75
  voice_change_share: 0.6
  pitch: [0.85, 1.27]
  tempo: [0.75, 1.2]
  voice_level_db: [-4.0, 4.0]
  sound_speed_share: 0.8
  sound_speed: [0.55, 1.6]
  sound_length_s: [0.4, 3.5]
  sound_peak_share: 0.7
  sound_peak_at: [0.1, 0.7]
  sound_room_share: 0.3
  sound_level_db: [-8.0, 6.0]
  hesitation_share: 0.2
  hesitations_per_gap: 0.25
  hesitation_s: [0.1, 0.5]
  hesitation_fade_s: [0.02, 0.12]
  gated_share: 0.33
  gated_kept_s: [0.06, 0.2]
  pause_kept_s: [0.1, 0.6]
  end_refilled_share: 0.5
  stretched_share: 0.3
  stretched_s: [0.3, 2.0]
  stretched_below_teacher: 0.5
  after_finished_s: [0.8, 2.0]
  after_unfinished_s: [1.2, 3.0]
  after_holds_s: [0.6, 1.2]
  crosstalk_share: 0.35
  crosstalk_db: [-14.0, -2.0]
  loudspeaker_share: 0.4
  far_field_wet: [1.0, 5.0]
  in_a_row_gap_s: [0.1, 0.8]
  distant_share: 0.12
  distant_wet: [1.5, 4.0]
  distant_gain_db: [-22.0, -10.0]
  distant_sound_share: 0.5
  distant_sound_gain_db: [-36.0, -8.0]
  echo_share: 0.3
  echo_wet: [0.7, 3.0]
  echo_level_db: [-38.0, -20.0]
  echo_before_share: 0.2
  echo_before_level_db: [-26.0, -10.0]
  echo_before_ends_s: [0.0, 0.3]
train:
  epochs: 2.0
  max_steps: 2000
  batch_size: 8
  micro_batch_size: null
  learning_rate: 0.0001
  warmup_share: 0.05
  weight_decay: 0.01
  checkpoint_steps: 200
  dev_examples: 64
  patience: null
  targets:
    voice_edges: true
    teacher_only_holds: true
    teacher_fade: true
    early_hold_bias: true
    pause_onset: true
    balance_holds: true
    discount_cut_pauses: true
    verdict_window: true
    far_field_unaddressed: true
    boost_unaddressed: true
    boost_backchannels: true
    ambiguous_words: true
    skip_short_holds: true
    intent_margin: true
    intent_onset: true
    forget_ended_turns: true
  teacher_weight: 0.35
  pause_weights: {}
  pauses_count_after_s: {}
  feature_dropout: 0.1
  max_scene_steps: 600
  tasks: both
  single_path: false
tune: null
export: int8
sleep: null
evaluate:
  wait_budgets_s:
    low: 0.9
    medium: 0.67
    high: 0.45
  thresholds: {}
  max_dev_rows: 1000
  max_test_rows: 5000
  report_clips: 0
  smart_turn: false
gate:
  min_turns_ended: 0.95
  max_mean_wait_s: 1.5
  max_noise_accepted: 0.25
  beat_silence_timer: true
  max_regression: 0.05
