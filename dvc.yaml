# `dvc repro` goes through the same stages as `turncue run`, one command each, and shares its cache in .turncue/.
# Each stage leaves a receipt that names its output by its inputs, so a change shows as a change of receipt.
stages:
  ingest:
    cmd: turncue run ${arguments} --until ingest --receipt .turncue/receipts/ingest.json
    always_changed: true  # only the recipe knows which files it reads
    outs:
      - .turncue/receipts/ingest.json: {cache: false}
  then:
    foreach:
      label: ingest
      intent: label
      version: intent
      scenes: version
      encoder: scenes
      features: encoder
      align: features
      train: align
      export: train
      evaluate: export
      register: evaluate
      canary: register
    do:
      cmd: turncue run ${arguments} --until ${key} --receipt .turncue/receipts/${key}.json
      deps:
        - .turncue/receipts/${item}.json
      outs:
        - .turncue/receipts/${key}.json: {cache: false}
