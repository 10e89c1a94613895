description: The whole method with a short stage two, as the baseline of the paper's ablations.
extends: small
ship: false
scenes: {overlap_hours: 0}
train: {max_steps: 500}
evaluate: {smart_turn: false, max_dev_rows: 200, max_test_rows: 800}
