description: Learns what to reject, and ends a turn at every pause.
extends: ablation
train: {tasks: rejection}
