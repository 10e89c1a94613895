description: Stage two starts from an untrained adapter.
extends: ablation
align: null
