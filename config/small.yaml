# Real dialogs on a CPU: text only, from a 23M-parameter encoder. The caps keep the work the same
# on the full download as on a sample.

run: small
features: none
encoder: sentence-transformers/all-MiniLM-L6-v2
vd_bert: {encoder: sentence-transformers/all-MiniLM-L6-v2}
text_encoders: {bert: google-bert/bert-base-uncased, spanbert: null}
vispro_split: file
max_dialogs: {train: 2400, dense: 60, val: 100, test: 100, vispro: 500}
tuning: {source: train, dialogs: 60, dense_dialogs: 12}

span_head:
  hidden: 256
  hidden_on_heads: 256
  dropout: 0
  mention_weight: 1
  spans_per_token: 0.25
  max_antecedents: 16
  tune_threshold: true

heads: {top_k: 10, model: m_l}
label_shards: 2
score_shards: 1
dense_val_rounds: labelled
extra_models: [mb_jc_shared]

# This encoder comes without a masked-token head, so at full weight that loss would drown NSP.
base: &base
  epochs: 10
  batch_size: 16
  encoder_rate: 1e-4
  floor_rate: 0
  dropout: 0
  masked_tokens: 0.05
  masked_weight: 0.1
  validations: 1          # A round costs as much as a step does, and the rate ends at 0.
  validation_rounds: 30

m_s: &resolver {epochs: 20, batch_size: 8, encoder_rate: 2e-4, head_rate: 1e-3, max_grad_norm: 1, validations: 4}
m_l: {<<: *resolver, epochs: 4, start: m_s}
text_resolver: {<<: *resolver, epochs: 10, encoder_rate: 5e-5}

joint:
  start: m_l
  max_grad_norm: 1
  epochs: 2
  encoder_rate: 5e-5
  head_rate: 1e-3
  dropout: 0
  masked_tokens: 0.05
  masked_weight: 0.1
  pcr_weight: 0.02      # The mention loss makes the span loss several times the paper's.
  validations: 1
  validation_rounds: 30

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

vd_bert_grounded: {<<: *base, epochs: 7}
vd_bert_nsp: {<<: *base, epochs: 1, encoder_rate: 5e-5, masked_tokens: 0}
vd_bert_generative: {epochs: 10, batch_size: 16, encoder_rate: 2e-4, dropout: 0, validations: 2, validation_rounds: 200}
vd_bert_dense: *dense

joint_shared:
  start: m_l
  max_grad_norm: 1
  epochs: 8
  encoder_rate: 3e-4
  head_rate: 1e-3
  dropout: 0
  wrong_answers: 11
  favour_common: 0.5
  masked_tokens: 0
  pcr_weight: 0.02
  validations: 1
  validation_rounds: 600
