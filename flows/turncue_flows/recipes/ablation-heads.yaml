description: Separate heads on the audio tokens, and no state tokens.
extends: ablation
model: {states: heads}
