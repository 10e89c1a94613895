description: No first-order mask, so each state token stays in the context.
extends: ablation
model: {states: in_context}
