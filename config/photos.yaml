# Real dialogs and photographs on a CPU, from files that are all online. The caps keep the work
# about the same on the full download as on a sample. See docs/results.md.

run: photos
features: extract
detector: facebook/dinov2-small
encoder: &encoder sentence-transformers/all-MiniLM-L6-v2
scoring: shared
vd_bert: {encoder: *encoder}
text_encoders: {bert: google-bert/bert-base-uncased, spanbert: null}
vispro_split: file
max_dialogs: {train: 4000, dense: 80, val: 150, test: 20, vispro: 3500}
tuning: {source: train, dialogs: 60, dense_dialogs: 12}

image_stream: {width: 128, heads: 4, feed_forward: 256, co_width: 256, co_heads: 4, layers: 1}
extract_shards: 2
label_shards: 2
score_shards: 1
dense_val_rounds: labelled

# With a mention loss, a quarter as many spans as tokens hold the mentions.
span_head:
  hidden: 256
  hidden_on_heads: 256
  dropout: 0
  mention_weight: 1
  spans_per_token: 0.25
  max_antecedents: 16
  tune_threshold: true

# This encoder's heads are half as wide as BERT's, so ten make the paper's 320 values.
heads: {top_k: 10, model: m_l}

# This encoder has no masked-token head, and patch features have no classes.
base: &ranker
  epochs: 3
  batch_size: 12
  encoder_rate: 3e-4
  head_rate: 1e-3
  floor_rate: 0
  dropout: 0
  wrong_answers: 11
  favour_common: 0.5
  masked_tokens: 0
  validations: 1          # The learning rate ends at 0, so the last weights are the best.
  validation_rounds: 100

m_s: &resolver
  epochs: 2
  batch_size: 8
  encoder_rate: 3e-4
  head_rate: 1e-3
  floor_rate: 0
  max_grad_norm: 1
  dropout: 0
  validations: 2

m_l: {<<: *resolver, start: m_s, epochs: 1, encoder_rate: 1.5e-4}
joint_shared: {<<: *ranker, start: m_l, encoder_rate: 2e-4, max_grad_norm: 1, pcr_weight: 0.03}

dense: &dense
  epochs: 1
  schedule_epochs: 1
  batch_size: 2
  encoder_rate: 3e-5
  floor_rate: 0
  dropout: 0
  validations: 1
  list_size: 30
  fit_scale: true

# `main` needs none of the following.

text_resolver: {<<: *resolver, encoder_rate: 5e-5}
joint: {<<: *ranker, epochs: 2, max_grad_norm: 1, start: m_l, pcr_weight: 0.03, wrong_answers: 1, favour_common: 0}

vd_bert_grounded: &grounded {<<: *ranker, encoder_rate: 1e-4, wrong_answers: 1, favour_common: 0, masked_tokens: 0.05, masked_weight: 0.1}
vd_bert_nsp: {<<: *grounded, epochs: 1, encoder_rate: 5e-5, masked_tokens: 0}
vd_bert_generative: {epochs: 3, batch_size: 16, encoder_rate: 2e-4, dropout: 0, validations: 1, validation_rounds: 100}
vd_bert_dense: *dense

# The target `vlm`.

vlm: {max_train_dialogs: 600, text_encoder: *encoder}
vlm_resolver: {<<: *resolver, epochs: 1, validations: 1}
vlm_ranking: &vlm {epochs: 1, batch_size: 4, wrong_answers: 7, validations: 1, validation_rounds: 40}
vlm_joint: *vlm
vlm_dense: {<<: *dense, encoder_rate: 2e-5}
