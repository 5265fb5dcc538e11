# Every setting is described in docs/reference.md. One that a block leaves out takes its default.

grid:  # every combination of these is trained and scored
  datasets: [demo]
  corpora: [demo_news]
  encoders: [resnet50]
  models:
    plain: [nic]
    guided: [sdrsic]  # trained once per corpus
    pooled: []  # trained on all the datasets at once, and scored on each
    topic: [topic]
    retrieval: []
    transfer: []  # tests a model on another dataset, as in {model: nic, train: ucm, test: rsicd}
    outside: {}  # NAME: {dataset: NAME, file: results.json}
  seeds: [0]

demo: [demo, demo_news]  # generated stand-ins; `sdrsic add` replaces them with real data

datasets:  # how to read each one; `sdrsic add` writes these
  demo: {}

vocabulary:
  min_count: 1  # training words rarer than this become unknown
  commas: false  # whether models learn to write commas

encoders:  # weights: torchvision's IMAGENET1K_V1, a Hugging Face repository at a revision, or a local path
  resnet50:
    architecture: resnet50
    weights: timm/resnet50.a1_in1k
    revision: 767268603ca0cb0bfe326fa87277f19c419566ef
    resize: bilinear  # as in the recorded results; these weights' own filter is bicubic
  resnet18:
    architecture: resnet18
    weights: timm/resnet18.a1_in1k
    revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf
    resize: bilinear
  dinov2_small:
    architecture: transformers
    weights: facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
  dinov2_small_grid:  # for the decoders that attend
    architecture: transformers
    weights: facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
    grid: 8
  siglip_dinov2:
    architecture: transformers
    weights: google/siglip-base-patch16-224
    revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
    grid: 4
    join:
      - {architecture: transformers, weights: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056}
  siglip2:
    architecture: transformers
    weights: google/siglip2-base-patch16-224
    revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2
    grid: 4
  siglip2_fast:  # the ready model's: half the arithmetic, and cells that words can be compared with
    architecture: transformers
    weights: google/siglip2-base-patch16-224
    revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2
    image_size: 160
    grid: 4
    cells: head
  siglip2_varied:  # with a second view of each image, as another sensor might have taken it
    architecture: transformers
    weights: google/siglip2-base-patch16-224
    revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2
    grid: 4
    views: 2
    vary: true
  vgg16: {architecture: vgg16, weights: IMAGENET1K_V1}
  vgg19: {architecture: vgg19, weights: IMAGENET1K_V1}
  googlenet: {architecture: googlenet, weights: IMAGENET1K_V1}
  inception_v3: {architecture: inception_v3, weights: IMAGENET1K_V1}
  resnet34: {architecture: resnet34, weights: IMAGENET1K_V1}
  resnet101: {architecture: resnet101, weights: IMAGENET1K_V1}
  resnet152: {architecture: resnet152, weights: IMAGENET1K_V1}
  densenet121: {architecture: densenet121, weights: IMAGENET1K_V1}
  densenet169: {architecture: densenet169, weights: IMAGENET1K_V1}
  densenet201: {architecture: densenet201, weights: IMAGENET1K_V1}

summarizer:  # SD-RSIC's, pretrained on each corpus
  vocabulary_size: 50000
  cutoffs: [2000, 10000]
  embedding: 128
  hidden: 128
  epochs: 1
  batch_size: 128
  learning_rate: 0.003
  coverage:
    pairs: 40000
    weight: 1.0

topics:  # LDA, for topic models and by-topic scores
  count: 20
  count_for: {flickr8k: 100, flickr30k: 100, coco: 100}  # by dataset, in place of `count`
  alpha: 0.1
  beta: 0.01
  passes: 6

models:  # a variant is one more name here, listed in the grid
  nic:
    architecture: nic
    width: 512
    dropout: 0.5
    feature_dropout: 0.5
    image_input: first
    epochs: 40
    batch_size: 100
    learning_rate: 0.001
    beam: 4
  sdrsic:
    architecture: nic
    width: 512
    dropout: 0.5
    feature_dropout: 0.5
    image_input: first
    epochs: 40
    batch_size: 100
    learning_rate: 0.001
    beam: 4
    guidance:
      mix: probabilities
      warmup_epochs: 2
      fixed_alpha: null
  topic:
    architecture: topic
    width: 512
    dropout: 0.5
    epochs: 40
    batch_size: 100
    learning_rate: 0.0005
    beam: 4
    length_power: 1  # the paper's search has 0, 0 and [1]
    repeat_penalty: 3
    stress: [1, 1.25, 1.5, 1.75]
  glstm:  # the topic paper's second baseline; list it under grid.models.plain
    architecture: glstm
  # For grid.models.plain, with an encoder that has a `grid`
  attention: {architecture: attention}
  transformer: {architecture: transformer}
  best:  # the recommended recipe: `sdrsic preset best`
    architecture: attention
    width: 256
    epochs: 7
    min_steps: 400
    learning_rate: 0.003
    anneal: true
    match: 8
    neighbours: 96
    consensus: 256
  best_ensemble:  # keeps no training captions, so `sdrsic train` uses it
    {architecture: attention, width: 256, epochs: 7, min_steps: 400, learning_rate: 0.003, anneal: true,
     members: 4, match: 8, consensus: 128}
  ready:  # the model that comes with the package; it names the tags that are sure
    architecture: tagged
    details: true
    epochs: 14
    batch_size: 64
    learning_rate: 0.003
    anneal: true
    min_distinct_captions: 1
    selection: {beam: 1}
  # Baselines, for grid.models.retrieval
  bow: {architecture: bow}
  devise: {architecture: devise}
  csmlf: {architecture: csmlf}
  nearest: {architecture: nearest}
  # Ablations, for grid.models.guided
  sdrsic_cold: {architecture: nic, guidance: {warmup_epochs: 0}}
  sdrsic_fixed_alpha: {architecture: nic, guidance: {fixed_alpha: 0.5}}
  sdrsic_reference: {architecture: nic, guidance: {source: reference}}
  sdrsic_vocabulary: {architecture: nic, guidance: {common_vocabulary: 50000}}
  sdrsic_logits: {architecture: nic, guidance: {mix: logits}}

metrics: [bleu1, bleu2, bleu3, bleu4, meteor, rouge_l, cider]  # and `semantic`, if you add it

recall: []  # models of the grid whose search by words is scored too
