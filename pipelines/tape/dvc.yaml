# Written by `turncue dvc generate`, which replaces any change made here.
stages:
  punctuator:
    cmd: turncue dvc stage punctuator
    deps:
    - ${data.paths[0]}
    - ../../components/turncue/audio
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/llm
    - ../../components/turncue/pretrained
    - ../../components/turncue/tape
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - data
    - kind
    outs:
    - results/stages/punctuator.json
  tapes:
    cmd: turncue dvc stage tapes
    deps:
    - results/stages/punctuator.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/evaluation
    - ../../components/turncue/llm
    - ../../components/turncue/pretrained
    - ../../components/turncue/streaming
    - ../../components/turncue/tape
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - calls
    - data
    - rewrite
    - speech
    - tape.perception
    outs:
    - results/stages/tapes.json
  version:
    cmd: turncue dvc stage version
    deps:
    - results/stages/tapes.json
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/training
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
  windows:
    cmd: turncue dvc stage windows
    deps:
    - results/stages/version.json
    - ../../components/turncue/core
    - ../../components/turncue/pretrained
    - ../../components/turncue/tape
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - model
    - seed
    - tape
    outs:
    - results/stages/windows.json
  untuned:
    cmd: turncue dvc stage untuned
    deps:
    - results/stages/windows.json
    - ../../components/turncue/core
    - ../../components/turncue/evaluation
    - ../../components/turncue/pretrained
    - ../../components/turncue/tape
    - ../../components/turncue/training
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - compute.precision
    - evaluate
    outs:
    - results/stages/untuned.json
  train:
    cmd: turncue dvc stage train
    deps:
    - results/stages/windows.json
    - ../../components/turncue/audio
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/corpus
    - ../../components/turncue/pretrained
    - ../../components/turncue/streaming
    - ../../components/turncue/tape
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
    - results/stages/punctuator.json
    - results/stages/train.json
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/pretrained
    - ../../components/turncue/tape
    - ../../flows/turncue_flows/compute
    - ../../flows/turncue_flows/core
    - ../../flows/turncue_flows/recipes
    - ../../flows/turncue_flows/storage
    params:
    - speech
    outs:
    - results/stages/export.json
  evaluate:
    cmd: turncue dvc stage evaluate
    deps:
    - results/stages/version.json
    - results/stages/windows.json
    - results/stages/untuned.json
    - results/stages/export.json
    - ../../components/turncue/bundle
    - ../../components/turncue/core
    - ../../components/turncue/evaluation
    - ../../components/turncue/pretrained
    - ../../components/turncue/tape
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
    - results/plots/token_f1.csv:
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
    title: 'tape: train, loss'
- results/plots/train_dev_loss.csv:
    x: step
    y: dev_loss
    title: 'tape: train, dev loss'
- results/plots/token_f1.csv:
    template: bar_horizontal
    x: f1
    y: token
    title: 'tape: F1 of each turn-taking token'
