# raw folder -> ingest -+-> image list -> extract ------------+
#                       +-> captions -> tokenize -+-> topics -+-> train -> decode -> score, by_topic -> summary -> report
# headline corpus -> pretrain --------------------+-> summarize
#
# ${key} joins the values of a stage's matrix with hyphens. A stage depends on its data, then on the code it imports,
# less the code that cannot change what it writes: gate.py, launch.py, paths.py, runtime.py and each __init__.py.

vars:
  - sdrsic_format: 1

stages:
  find_code:  # these three run once in each clone or experiment: they link the code, and stop if the data is absent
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

  demo:
    foreach: ${demo}
    do:
      cmd: python -m stages.demo ${item}
      deps:
        - .work/found-code
        - stages/demo.py
        - sdrsic
      outs:
        - data/raw/${item}

  ingest:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.ingest ${item}
      params: ["datasets.${item}"]
      deps:
        - .work/found/${item}
        - data/raw/${item}
        - stages/ingest.py
        - sdrsic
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
      deps:
        - data/datasets/${item}/splits.json
        - data/datasets/${item}/captions.json
        - stages/tokenize.py
        - sdrsic
      outs:
        - data/tokens/${item}/train.json
        - data/tokens/${item}/val.json
        - data/tokens/${item}/test.json
        - data/tokens/${item}/vocabulary.json

  topics:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.topics ${item}
      params: [topics]
      deps:
        - data/tokens/${item}/train.json
        - stages/topics.py
        - sdrsic
      outs:
        - data/topics/${item}
      metrics:
        - metrics/topics/${item}.json: {cache: false}
      plots:
        - metrics/topics/${item}.csv: {cache: false, x: topic, y: captions}

  extract:
    matrix:
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
    cmd: python -m stages.extract ${item.dataset} ${item.encoder}
    params: ["encoders.${item.encoder}"]
    deps:
      - data/datasets/${item.dataset}/images.csv
      - data/datasets/${item.dataset}/imagery.json
      - stages/extract.py
      - sdrsic
    outs:
      - data/features/${key}.h5

  pretrain:
    foreach: ${grid.corpora}
    do:
      cmd: python -m stages.pretrain ${item}
      params: [summarizer]
      deps:
        - .work/found/${item}
        - data/raw/${item}
        - stages/pretrain.py
        - sdrsic
      outs:
        - data/summarizers/${item}
      metrics:
        - metrics/summarizers/${item}.json: {cache: false}
      plots:
        - metrics/summarizers/${item}.csv: {cache: false, x: epoch, y: val_rouge1}

  summarize:
    matrix:
      dataset: ${grid.datasets}
      corpus: ${grid.corpora}
    cmd: python -m stages.summarize ${item.dataset} ${item.corpus}
    deps:
      - data/tokens/${item.dataset}/train.json
      - data/summarizers/${item.corpus}
      - stages/summarize.py
      - sdrsic
    outs:
      - data/summaries/${key}
    metrics:
      - metrics/summaries/${key}.json: {cache: false}

  decoders:
    cmd: python -m stages.decoders
    params: [models]
    deps:
      - .work/found-code
      - decoders
      - stages/decoders.py
      - sdrsic
    outs:
      - data/decoders

  train_plain: &train
    matrix: &plain
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.plain}
      seed: ${grid.seeds}
    cmd: python -m stages.train_plain ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    params: ["models.${item.model}", "encoders.${item.encoder}"]
    deps:
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/vocabulary.json
      - data/decoders/${item.model}.py
      - stages/train_plain.py
      - sdrsic
    outs:
      - data/models/${key}
    plots:
      - metrics/curves/${key}.csv: {cache: false, x: epoch, y: val_cider}

  train_tuned:
    <<: *train
    matrix: &tuned
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.tuned}
      seed: ${grid.seeds}
    cmd: python -m stages.train_plain ${item.dataset} ${item.encoder} ${item.model} ${item.seed} untuned
    outs:
      - data/untuned/${key}

  tune:
    matrix: *tuned
    cmd: python -m stages.tune ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    params: ["models.${item.model}", "encoders.${item.encoder}", "tuning.${item.model}"]
    deps:
      - data/untuned/${key}
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/vocabulary.json
      - data/decoders/${item.model}.py
      - stages/tune.py
      - sdrsic
    outs:
      - data/models/${key}
    plots:
      - metrics/tuning/${key}.csv: {cache: false, x: epoch, y: val_cider}

  train_guided:
    matrix: &guided
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.guided}
      corpus: ${grid.corpora}
      seed: ${grid.seeds}
    cmd: python -m stages.train_guided ${item.dataset} ${item.encoder} ${item.model} ${item.corpus} ${item.seed}
    params: ["models.${item.model}", "encoders.${item.encoder}"]
    deps:
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/vocabulary.json
      - data/summaries/${item.dataset}-${item.corpus}
      - data/summarizers/${item.corpus}
      - data/decoders/${item.model}.py
      - stages/train_guided.py
      - sdrsic
    outs:
      - data/models/${key}
    metrics:
      - metrics/guidance/${key}.json: {cache: false}
    plots:
      - metrics/curves/${key}.csv: {cache: false, x: epoch, y: val_cider}
      - metrics/guidance/${key}.csv: {cache: false, x: step, y: alpha}

  train_topic:
    matrix: &topic
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.topic}
      seed: ${grid.seeds}
    cmd: python -m stages.train_topic ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    params: ["models.${item.model}", "encoders.${item.encoder}"]
    deps:
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/vocabulary.json
      - data/topics/${item.dataset}
      - stages/train_topic.py
      - sdrsic
    outs:
      - data/models/${key}
    plots:
      - metrics/curves/${key}.csv: {cache: false, x: epoch, y: val_cider}

  train_retrieval:
    matrix: &retrieval
      dataset: ${grid.datasets}
      encoder: ${grid.encoders}
      model: ${grid.models.retrieval}
      seed: ${grid.seeds}
    cmd: python -m stages.train_retrieval ${item.dataset} ${item.encoder} ${item.model} ${item.seed}
    params: ["models.${item.model}", "encoders.${item.encoder}"]
    deps:
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - stages/train_retrieval.py
      - sdrsic
    outs:
      - data/models/${key}
      - metrics/curves/${key}.csv: {cache: false}

  decode_plain: &decode
    matrix: *plain
    cmd: python -m stages.decode ${item.dataset} ${item.encoder} ${key}
    deps:
      - data/models/${key}
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/datasets/${item.dataset}/splits.json
      - stages/decode.py
      - sdrsic
    outs:
      - data/predictions/${key}

  decode_tuned:
    <<: *decode
    matrix: *tuned

  decode_guided:
    <<: *decode
    matrix: *guided

  decode_topic:  # under each image's likeliest topic
    <<: *decode
    matrix: *topic
    deps:
      - data/models/${key}
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/datasets/${item.dataset}/splits.json
      - stages/decode.py
      - sdrsic

  decode_retrieval:
    <<: *decode
    matrix: *retrieval
    deps:
      - data/models/${key}
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/datasets/${item.dataset}/splits.json
      - stages/decode.py
      - sdrsic

  outside:
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.outside ${item.dataset} ${item.file} ${item.dataset}-outside-${key}-0
      deps:
        - ${item.file}
        - data/datasets/${item.dataset}/splits.json
        - stages/outside.py
        - sdrsic
      outs:
        - data/predictions/${item.dataset}-outside-${key}-0

  decode_by_topic:  # under each topic that is predicted, and each that the references have
    matrix: *topic
    cmd: python -m stages.decode_by_topic ${item.dataset} ${item.encoder} ${key}
    deps:
      - data/models/${key}
      - data/features/${item.dataset}-${item.encoder}.h5
      - data/datasets/${item.dataset}/images.csv
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/test.json
      - stages/decode_by_topic.py
      - sdrsic
    outs:
      - data/topic_predictions/${key}

  score_plain: &score
    matrix: *plain
    cmd: python -m stages.score ${item.dataset} ${key}
    params: [metrics]
    deps:
      - data/predictions/${key}
      - data/tokens/${item.dataset}/train.json
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/test.json
      - stages/score.py
      - sdrsic
    outs:
      - data/statistics/${key}.json
      - metrics/scores/${key}.json: {cache: false}
      - metrics/stamps/${key}.json: {cache: false}

  score_tuned:
    <<: *score
    matrix: *tuned

  score_guided:
    <<: *score
    matrix: *guided

  score_topic:
    <<: *score
    matrix: *topic

  score_retrieval:
    <<: *score
    matrix: *retrieval

  score_outside:
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.score ${item.dataset} ${item.dataset}-outside-${key}-0
      params: [metrics]
      deps:
        - data/predictions/${item.dataset}-outside-${key}-0
        - data/tokens/${item.dataset}/train.json
        - data/tokens/${item.dataset}/val.json
        - data/tokens/${item.dataset}/test.json
        - stages/score.py
        - sdrsic
      outs:
        - data/statistics/${item.dataset}-outside-${key}-0.json
        - metrics/scores/${item.dataset}-outside-${key}-0.json: {cache: false}
        - metrics/stamps/${item.dataset}-outside-${key}-0.json: {cache: false}

  by_topic_plain: &by_topic
    matrix: *plain
    cmd: python -m stages.by_topic ${item.dataset} ${key} single
    params: [metrics]
    deps:
      - data/predictions/${key}
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/test.json
      - data/topics/${item.dataset}
      - stages/by_topic.py
      - sdrsic
    outs:
      - metrics/by_topic/${key}.json: {cache: false}

  by_topic_tuned:
    <<: *by_topic
    matrix: *tuned

  by_topic_guided:
    <<: *by_topic
    matrix: *guided

  by_topic_retrieval:
    <<: *by_topic
    matrix: *retrieval

  by_topic_outside:
    foreach: ${grid.models.outside}
    do:
      cmd: python -m stages.by_topic ${item.dataset} ${item.dataset}-outside-${key}-0 single
      params: [metrics]
      deps:
        - data/predictions/${item.dataset}-outside-${key}-0
        - data/tokens/${item.dataset}/val.json
        - data/tokens/${item.dataset}/test.json
        - data/topics/${item.dataset}
        - stages/by_topic.py
        - sdrsic
      outs:
        - metrics/by_topic/${item.dataset}-outside-${key}-0.json: {cache: false}

  by_topic_topic:
    <<: *by_topic
    matrix: *topic
    cmd: python -m stages.by_topic ${item.dataset} ${key} several
    deps:
      - data/topic_predictions/${key}
      - data/tokens/${item.dataset}/val.json
      - data/tokens/${item.dataset}/test.json
      - data/topics/${item.dataset}
      - stages/by_topic.py
      - sdrsic

  summary:
    cmd: python -m stages.summary
    params: [grid, metrics]
    deps:
      - metrics/scores
      - metrics/by_topic
      - stages/summary.py
      - sdrsic
    outs:
      - metrics/spread.json: {cache: false}
      - metrics/by_topic.json: {cache: false}
      - metrics/by_topic_validation.json: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}
      - metrics/validation.json: {cache: false}

  thumbnails:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.thumbnails ${item}
      deps:
        - data/datasets/${item}/images.csv
        - data/datasets/${item}/imagery.json
        - data/datasets/${item}/splits.json
        - stages/thumbnails.py
        - sdrsic
      outs:
        - data/thumbnails/${item}.json

  stamp:
    foreach: ${grid.datasets}
    do:
      cmd: python -m stages.stamp ${item}
      deps:
        - data/datasets/${item}/audit.json
        - data/datasets/${item}/captions.json
        - data/thumbnails/${item}.json
        - stages/stamp.py
        - sdrsic
      outs:
        - metrics/stamps/${item}.json: {cache: false}

  report:  # a matrix's outputs cannot be listed here, so metrics/stamps/ stands for those that are not in git
    cmd: python -m stages.report
    params: [grid, metrics]
    deps:
      - metrics
      - stages/report.py
      - sdrsic
    outs:
      - report
