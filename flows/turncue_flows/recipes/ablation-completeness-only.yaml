description: Learns when a turn ends, and accepts every sound.
extends: ablation
train: {tasks: completeness}
