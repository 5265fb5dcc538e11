# raw folder -> ingest -+-> extract -> features ----+
#                       +-> tokenize -+-> topics ---+-> train -> export -> decode -> score -> summary -> report
# headline corpus -> pretrain --------+-> summarize +
#
# A stage lists its data, and then data/code/NAME. That file is a fingerprint of stages/NAME.py and all the code that it
# imports, apart from comments and messages. ${key} joins the values of a stage's matrix with hyphens.

vars:
  - sdrsic_format: 3

stages:

  # Getting ready

  find_code:  # these three run once in each clone: they link the code, and stop if the data is absent
    cmd: python -m sdrsic.workspace.find
    outs:
      - .work/found-code: {cache: false}

  find_dataset:
    foreach: ${grid.datasets}
    do: &find
      cmd: python -m sdrsic.workspace.find ${item}
      outs:
        - .work/found/${item}: {cache: false}

  find_corpus:
    foreach: ${grid.corpora}
    do: *find

  code:  # writes each stage's fingerprint
    cmd: python -m stages.code
    deps: [.work/found-code, sdrsic, stages]
    outs: [data/code]

  settings:  # splits each model's settings into those for training and those for its search
    cmd: python -m stages.settings
    params: [models]
    deps: [decoders, sdrsic/ready, data/code/settings]  # a model may start from the ready one
    outs: [data/settings]

  # Data

  demo:
    foreach: ${demo}
    do:
      cmd: python -m stages.demo ${item}
      deps: [data/code/demo]
      outs: ["data/raw/${item}"]

  unpack:  # writes out any images that are embedded in Parquet
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.unpack ${item}
      params: ["datasets.${item}"]
      deps: [".work/found/${item}", "data/raw/${item}", data/code/unpack]
      outs:
        - .work/unpacked/${item}: {cache: false, persist: true}  # so that the run cache never stands in for it

  ingest:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.ingest ${item}
      params: ["datasets.${item}"]
      deps: [".work/unpacked/${item}", "data/raw/${item}", data/code/ingest]
      outs:
        - data/datasets/${item}/images.csv
        - data/datasets/${item}/splits.json
        - data/datasets/${item}/captions.json
        - data/datasets/${item}/imagery.json
        - data/datasets/${item}/audit.json

  tokenize:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.tokenize ${item}
      params: [vocabulary]
      deps: ["data/datasets/${item}/splits.json", "data/datasets/${item}/captions.json", data/code/tokenize]
      outs:
        - data/tokens/${item}/train.json
        - data/tokens/${item}/val.json
        - data/tokens/${item}/test.json
        - data/tokens/${item}/vocabulary.json

  check_transfer:  # refuses to test a model on images that it was trained on
    foreach: ${grid.models.transfer}
    do:
      cmd: python -m stages.check_transfer ${item.test}-${item.model}-from-${item.train}
      params: [grid.models.transfer]
      deps: ["data/datasets/${item.train}/images.csv", "data/datasets/${item.test}/images.csv",
             "data/datasets/${item.train}/splits.json", "data/datasets/${item.test}/splits.json",
             "data/datasets/${item.train}/imagery.json", "data/datasets/${item.test}/imagery.json",
             data/code/check_transfer]
      metrics:
        - metrics/transfers/${item.test}-${item.model}-from-${item.train}.json: {cache: false}

  extract:
    matrix:
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
    cmd: python -m stages.extract ${item.dataset} ${item.encoder}
    params: ["encoders.${item.encoder}"]
    deps: [&images "data/datasets/${item.dataset}/images.csv", "data/datasets/${item.dataset}/imagery.json",
           data/code/extract]
    outs: ["data/features/${key}.h5"]

  # What the two papers work out from the training captions

  topics:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.topics ${item}
      params: [topics]
      deps: ["data/tokens/${item}/train.json", data/code/topics]
      outs: ["data/topics/${item}"]
      metrics:
        - metrics/topics/${item}.json: {cache: false}
      plots:
        - metrics/topics/${item}.csv: {cache: false, x: topic, y: captions}

  pretrain:
    foreach: ${grid.corpora}
    do:
      cmd: python -m stages.pretrain ${item}
      params: [summarizer]
      deps: [".work/found/${item}", "data/raw/${item}", data/code/pretrain]
      outs: ["data/summarizers/${item}"]
      metrics:
        - metrics/summarizers/${item}.json: {cache: false}
      plots:
        - metrics/curves/${item}/plots: {cache: false, x: step, x_label: epoch}

  summarize:
    matrix:
      dataset: ${grid.datasets}
      corpus: ${grid.corpora}
    cmd: python -m stages.summarize ${item.dataset} ${item.corpus}
    deps: [&train "data/tokens/${item.dataset}/train.json", "data/summarizers/${item.corpus}", data/code/summarize]
    outs: ["data/summaries/${key}"]
    metrics:
      - metrics/summaries/${key}.json: {cache: false}

  # Training: a stage for each family of models, since DVC cannot vary dependencies with a setting

  train_plain: &training
    matrix: &plain
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.plain}
      seed: ${grid.seeds}
    cmd: python -m stages.train_plain ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    params: ["encoders.${item.encoder}"]
    deps: [&settings "data/settings/${item.model}.training.json",
           &features "data/features/${item.dataset}-${item.encoder}.h5", *images, *train,
           &val "data/tokens/${item.dataset}/val.json", &words "data/tokens/${item.dataset}/vocabulary.json",
           data/code/train_plain]
    outs: ["data/trained/${key}"]
    plots:
      - &curves {"metrics/curves/${key}/plots": {cache: false, x: step, x_label: epoch}}

  train_guided:
    <<: *training
    matrix: &guided
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.guided}
      corpus: ${grid.corpora}
      seed: ${grid.seeds}
    cmd: python -m stages.train_guided ${item.dataset} ${item.encoder} ${item.model} ${item.corpus} ${item.seed}
    deps: [*settings, *features, *images, *train, *val, *words,
           "data/summaries/${item.dataset}-${item.corpus}", "data/summarizers/${item.corpus}", data/code/train_guided]
    metrics:
      - metrics/guidance/${key}.json: {cache: false}
    plots:
      - *curves
      - metrics/guidance/${key}.csv: {cache: false, x: step, y: alpha}

  pool:  # every dataset's training images. Its output changes only if they do, whatever else its folders hold
    matrix:
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.pooled}
    cmd: python -m stages.pool ${item.dataset} ${item.encoder} ${item.model}
    params: [grid.datasets, vocabulary, "encoders.${item.encoder}"]
    deps: [data/datasets, data/tokens, data/features, data/code/pool]
    outs: ["data/pools/${key}"]
    metrics:
      - metrics/pools/${key}.json: {cache: false}

  train_pooled:
    <<: *training
    matrix: &pooled
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.pooled}
      seed: ${grid.seeds}
    cmd: python -m stages.train_pooled ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    deps: [*settings, "data/pools/${item.dataset}-${item.encoder}-${item.model}", data/code/train_pooled]

  train_topic:
    <<: *training
    matrix: &topic
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.topic}
      seed: ${grid.seeds}
    cmd: python -m stages.train_topic ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    deps: [*settings, *features, *images, *train, *val, *words, &topics "data/topics/${item.dataset}",
           data/code/train_topic]

  train_retrieval:
    <<: *training
    matrix: &retrieval
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.retrieval}
      seed: ${grid.seeds}
    cmd: python -m stages.train_retrieval ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    deps: [*settings, *features, *images, *train, *val, *words, data/code/train_retrieval]

  # From weights to captions

  export_plain: &export  # the model folder: weights and search. The last one stays until the next is whole
    matrix: *plain
    cmd: python -m stages.export ${item.dataset} ${item.model} ${key}
    deps: ["data/trained/${key}", "data/settings/${item.model}.search.json", *train, data/code/export]
    outs:
      - data/models/${key}: {persist: true}
  export_guided: {<<: *export, matrix: *guided}
  export_pooled: {<<: *export, matrix: *pooled}
  export_topic: {<<: *export, matrix: *topic}
  export_retrieval: {<<: *export, matrix: *retrieval}

  decode_plain: &decode
    matrix: *plain
    cmd: python -m stages.decode ${item.dataset} ${item.encoder} ${key}
    deps: ["data/models/${key}", *features, *images, &splits "data/datasets/${item.dataset}/splits.json",
           data/code/decode]
    outs: ["data/predictions/${key}"]
  decode_guided: {<<: *decode, matrix: *guided}
  decode_pooled: {<<: *decode, matrix: *pooled}
  decode_topic: {<<: *decode, matrix: *topic}  # under each image's likeliest topic
  decode_retrieval: {<<: *decode, matrix: *retrieval}

  decode_by_topic:  # under each topic that is predicted, and each that the references have
    matrix: *topic
    cmd: python -m stages.decode_by_topic ${item.dataset} ${item.encoder} ${key}
    deps: ["data/models/${key}", *features, *images, *val, &test "data/tokens/${item.dataset}/test.json",
           data/code/decode_by_topic]
    outs: ["data/topic_predictions/${key}"]

  decode_transfer:  # a model that was trained on one dataset captions another
    matrix: &transfer
      line: ${grid.models.transfer}
      encoder: ${grid.encoders}
      seed: ${grid.seeds}
    cmd: >-
      python -m stages.decode ${item.line.test} ${item.encoder}
      ${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}
      ${item.line.train}-${item.encoder}-${item.line.model}-${item.seed}
    deps:
      - metrics/transfers/${item.line.test}-${item.line.model}-from-${item.line.train}.json
      - data/models/${item.line.train}-${item.encoder}-${item.line.model}-${item.seed}
      - data/features/${item.line.test}-${item.encoder}.h5
      - data/datasets/${item.line.test}/images.csv
      - data/datasets/${item.line.test}/splits.json
      - data/code/decode
    outs:
      - &transferred
        data/predictions/${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}

  outside:  # another system's captions
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.outside ${item.dataset} ${item.file} ${item.dataset}-outside-${key}-0
      deps: ["${item.file}", *splits, data/code/outside]
      outs: [&outside "data/predictions/${item.dataset}-outside-${key}-0"]

  # Scores

  score_plain: &score
    matrix: *plain
    cmd: python -m stages.score ${item.dataset} ${key}
    params: &scoring [metrics, grid.encoders]  # the first encoder judges every run's `image_text`
    deps: ["data/predictions/${key}", *train, *val, *test, scorers,
           &judge "data/features/${item.dataset}-${grid.encoders[0]}.h5", data/code/score]
    outs:
      - data/statistics/${key}.json
      - metrics/scores/${key}.json: {cache: false}
      - metrics/stamps/${key}.json: {cache: false}
  score_guided: {<<: *score, matrix: *guided}
  score_pooled: {<<: *score, matrix: *pooled}
  score_retrieval: {<<: *score, matrix: *retrieval}

  score_topic:  # also keeps the captions by topic for the report
    <<: *score
    matrix: *topic
    cmd: python -m stages.score ${item.dataset} ${key} topic
    deps: ["data/predictions/${key}", "data/topic_predictions/${key}", *train, *val, *test, scorers, *judge,
           data/code/score]

  score_transfer:
    matrix: *transfer
    cmd: >-
      python -m stages.score ${item.line.test}
      ${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}
      transfer ${item.line.train}
    params: *scoring
    deps: [*transferred, "data/tokens/${item.line.train}/train.json", "data/tokens/${item.line.test}/train.json",
           &other_val "data/tokens/${item.line.test}/val.json", &other_test "data/tokens/${item.line.test}/test.json",
           scorers, "data/features/${item.line.test}-${grid.encoders[0]}.h5", data/code/score]
    outs:
      - data/statistics/${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}.json
      - metrics/scores/${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}.json:
          {cache: false}
      - metrics/stamps/${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}.json:
          {cache: false}

  score_outside:
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.score ${item.dataset} ${item.dataset}-outside-${key}-0
      params: *scoring
      deps: [*outside, *train, *val, *test, scorers, *judge, data/code/score]
      outs:
        - data/statistics/${item.dataset}-outside-${key}-0.json
        - metrics/scores/${item.dataset}-outside-${key}-0.json: {cache: false}
        - metrics/stamps/${item.dataset}-outside-${key}-0.json: {cache: false}

  by_topic_plain: &by_topic  # against the references of each topic in turn
    matrix: *plain
    cmd: python -m stages.by_topic ${item.dataset} ${key} single
    params: [metrics]
    deps: ["data/predictions/${key}", *val, *test, *topics, data/code/by_topic]
    outs:
      - metrics/by_topic/${key}.json: {cache: false}
  by_topic_guided: {<<: *by_topic, matrix: *guided}
  by_topic_pooled: {<<: *by_topic, matrix: *pooled}
  by_topic_retrieval: {<<: *by_topic, matrix: *retrieval}

  by_topic_topic:
    <<: *by_topic
    matrix: *topic
    cmd: python -m stages.by_topic ${item.dataset} ${key} several
    deps: ["data/topic_predictions/${key}", *val, *test, *topics, data/code/by_topic]

  by_topic_transfer:
    matrix: *transfer
    cmd: >-
      python -m stages.by_topic ${item.line.test}
      ${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed} single
    params: [metrics]
    deps: [*transferred, *other_val, *other_test, "data/topics/${item.line.test}", data/code/by_topic]
    outs:
      - metrics/by_topic/${item.line.test}-${item.encoder}-${item.line.model}-from-${item.line.train}-${item.seed}.json:
          {cache: false}

  by_topic_outside:
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.by_topic ${item.dataset} ${item.dataset}-outside-${key}-0 single
      params: [metrics]
      deps: [*outside, *val, *test, *topics, data/code/by_topic]
      outs:
        - metrics/by_topic/${item.dataset}-outside-${key}-0.json: {cache: false}

  recall:  # of a search by words, and the other way round
    matrix:
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${recall}
      seed: ${grid.seeds}
    cmd: python -m stages.recall ${item.dataset} ${item.encoder} ${key}
    deps: ["data/models/${key}", *features, *images, *val, *test, data/code/recall]
    metrics:
      - metrics/recall/${key}.json: {cache: false}

  summary:  # means over seeds
    cmd: python -m stages.summary scores
    params: [grid]
    deps: [metrics/scores, data/code/summary, sdrsic/workspace/grid.py, sdrsic/runtime/release.py]
    outs:
      - metrics/spread.json: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}
      - metrics/validation.json: {cache: false}
      - metrics/release.json: {cache: false}

  summary_by_topic:
    cmd: python -m stages.summary by_topic
    params: [grid]
    deps: [metrics/by_topic, data/code/summary, sdrsic/workspace/grid.py]
    outs:
      - metrics/by_topic.json: {cache: false}
      - metrics/by_topic_validation.json: {cache: false}

  # The report

  thumbnails:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.thumbnails ${item}
      deps: ["data/datasets/${item}/images.csv", "data/datasets/${item}/imagery.json",
             "data/datasets/${item}/splits.json", data/code/thumbnails]
      outs: ["data/thumbnails/${item}.json"]

  stamp:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.stamp ${item}
      deps: ["data/datasets/${item}/audit.json", "data/datasets/${item}/captions.json",
             "data/thumbnails/${item}.json", data/code/stamp]
      outs:
        - metrics/stamps/${item}.json: {cache: false}

  report:  # a matrix's outputs cannot be listed here, so metrics/stamps/ stands for those that are not in git
    cmd: python -m stages.report
    params: [grid, metrics, recall]
    deps: [metrics, data/code/report, sdrsic/report, sdrsic/workspace/grid.py]
    outs: [report]
