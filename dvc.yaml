# Written by `turncue dvc generate`, which replaces any change made here.
stages:
  ingest:
    cmd: turncue dvc stage ingest
    deps:
    - ${data.paths[0]}
    - components/turncue/audio
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/training
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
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
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/pretrained
    - components/turncue/training
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - data.corrections
    - data.sources
    - label
    outs:
    - results/stages/label.json
  version:
    cmd: turncue dvc stage version
    deps:
    - results/stages/label.json
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/training
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - data.dev_share
    - data.max_bad_share
    - data.sources
    - data.test_share
    - data.user_channel
    - intent
    - storage
    outs:
    - results/stages/version.json
  scenes:
    cmd: turncue dvc stage scenes
    deps:
    - results/stages/version.json
    - components/turncue/bundled
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/pretrained
    - components/turncue/streaming
    - components/turncue/training
    - components/turncue/turnfsm
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - data.paths
    - data.sources
    - scenes
    - seed
    - sleep
    - start_from
    outs:
    - results/stages/scenes.json
  features:
    cmd: turncue dvc stage features
    deps:
    - results/stages/scenes.json
    - components/turncue/bundled
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/pretrained
    - components/turncue/streaming
    - components/turncue/training
    - components/turncue/turnfsm
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - compute.precision
    - start_from
    outs:
    - results/stages/features.json
  train:
    cmd: turncue dvc stage train
    deps:
    - results/stages/features.json
    - components/turncue/bundled
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/pretrained
    - components/turncue/streaming
    - components/turncue/training
    - components/turncue/turnfsm
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/registry
    - flows/turncue_flows/storage
    params:
    - compute.device
    - compute.offload
    - compute.precision
    - compute.workers
    - compute.zero_stage
    - seed
    - start_from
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
    - results/stages/scenes.json
    - results/stages/train.json
    - components/turncue/bundled
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/pretrained
    - components/turncue/streaming
    - components/turncue/training
    - components/turncue/turnfsm
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - export
    - sleep
    - start_from
    - tune
    outs:
    - results/stages/export.json
  evaluate:
    cmd: turncue dvc stage evaluate
    deps:
    - results/stages/version.json
    - results/stages/export.json
    - components/turncue/audio
    - components/turncue/bundle
    - components/turncue/core
    - components/turncue/corpus
    - components/turncue/evaluation
    - components/turncue/pretrained
    - components/turncue/streaming
    - components/turncue/training
    - components/turncue/turnfsm
    - flows/turncue_flows/compute
    - flows/turncue_flows/core
    - flows/turncue_flows/recipes
    - flows/turncue_flows/storage
    params:
    - evaluate
    - name
    outs:
    - results/stages/evaluate.json
    - results/model
    - results/report.json
    - results/plots/trade_off.csv:
        cache: false
    - results/plots/timer_trade_off.csv:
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
    title: 'turnfsm: train, loss'
- results/plots/train_dev_loss.csv:
    x: step
    y: dev_loss
    title: 'turnfsm: train, dev loss'
- results/plots/trade_off.csv:
    x: mean_wait_s
    y: cutoffs
    title: 'turnfsm: pauses cut off at each mean wait'
- results/plots/timer_trade_off.csv:
    x: mean_wait_s
    y: cutoffs
    title: 'a silence timer: pauses cut off at each mean wait'
