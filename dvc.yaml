# `dvc repro` goes through the same stages as `turncue run`, one command each, and shares its cache in .turncue/.
# Each stage leaves a receipt that names its output by its inputs, so a change shows as a change of receipt.
# It is an experiment: the model is registered, and `turncue deploy VERSION` is what ships it.
stages:
  ingest:
    cmd: turncue run ${arguments} --set ship=false --until ingest --receipt .turncue/receipts/ingest.json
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
    do:
      cmd: turncue run ${arguments} --set ship=false --until ${key} --receipt .turncue/receipts/${key}.json
      deps:
        - .turncue/receipts/${item}.json
      outs:
        - .turncue/receipts/${key}.json: {cache: false}
