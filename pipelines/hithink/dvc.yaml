# Written by `turncue dvc generate`, which replaces any change made here.
stages:
  ingest:
    cmd: turncue dvc stage ingest
    deps:
    - ${data.paths[0]}
    - ../../components/turncue/audio
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - data.corrections
    - data.max_bad_share
    - data.paths
    - data.sources
    - data.user_channel
    - kind
    outs:
    - results/stages/ingest.json
  label:
    cmd: turncue dvc stage label
    deps:
    - results/stages/ingest.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/pretrained
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - data.corrections
    - data.sources
    - label
    outs:
    - results/stages/label.json
  intent:
    cmd: turncue dvc stage intent
    deps:
    - results/stages/label.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/hithink
    - ../../components/turncue/llm
    - ../../components/turncue/pretrained
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - intent.complete_above
    - intent.incomplete_below
    - intent.judge
    - intent.scorer
    outs:
    - results/stages/intent.json
  samples:
    cmd: turncue dvc stage samples
    deps:
    - results/stages/intent.json
    - ../../components/turncue/audio
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/hithink
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - samples.noise_clip_s
    - samples.truncations
    - seed
    outs:
    - results/stages/samples.json
  filter:
    cmd: turncue dvc stage filter
    deps:
    - results/stages/samples.json
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/hithink
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - samples.max_alike
    outs:
    - results/stages/filter.json
  version:
    cmd: turncue dvc stage version
    deps:
    - results/stages/label.json
    - results/stages/intent.json
    - results/stages/filter.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/training
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - data.dev_share
    - data.max_bad_share
    - data.sources
    - data.test_share
    - data.user_channel
    - storage
    outs:
    - results/stages/version.json
  untuned:
    cmd: turncue dvc stage untuned
    deps:
    - results/stages/version.json
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/evaluation
    - ../../components/turncue/hithink
    - ../../components/turncue/pretrained
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - evaluate
    - model.hearing.language
    - model.name
    outs:
    - results/stages/untuned.json
  examples:
    cmd: turncue dvc stage examples
    deps:
    - results/stages/version.json
    - ../../components/turncue/core
    - ../../components/turncue/hithink
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    outs:
    - results/stages/examples.json
  train:
    cmd: turncue dvc stage train
    deps:
    - results/stages/examples.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/hithink
    - ../../components/turncue/pretrained
    - ../../components/turncue/streaming
    - ../../components/turncue/training
    - ../../components/turncue/turnfsm
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/registry
    - ../../flows/turncue_flows/storage
    params:
    - compute.device
    - compute.offload
    - compute.precision
    - compute.workers
    - compute.zero_stage
    - model.hearing
    - model.lora_rank
    - model.name
    - seed
    - train
    outs:
    - results/stages/train.json
    - results/plots/train_loss.csv:
        cache: false
    - results/plots/train_dev_loss.csv:
        cache: false
  export:
    cmd: turncue dvc stage export
    deps:
    - results/stages/train.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/hithink
    - ../../components/turncue/pretrained
    - ../../components/turncue/streaming
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - model
    outs:
    - results/stages/export.json
  evaluate:
    cmd: turncue dvc stage evaluate
    deps:
    - results/stages/version.json
    - results/stages/untuned.json
    - results/stages/export.json
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/evaluation
    - ../../components/turncue/hithink
    - ../../components/turncue/pretrained
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - name
    outs:
    - results/stages/evaluate.json
    - results/model
    - results/report.json
    - results/plots/confusion.csv:
        cache: false
    metrics:
    - results/metrics.json:
        cache: false
  register:
    cmd: turncue dvc stage register
    deps:
    - results/stages/evaluate.json
    params:
    - gate
    outs:
    - results/registered.json:
        cache: false
plots:
- results/plots/train_loss.csv:
    x: step
    y: loss
    title: 'hithink: train, loss'
- results/plots/train_dev_loss.csv:
    x: step
    y: dev_loss
    title: 'hithink: train, dev loss'
- results/plots/confusion.csv:
    template: confusion
    x: predicted
    y: actual
    title: 'hithink: labels'
