# The demo: generated dialogs about generated images, and a tiny model. It needs no download and
# takes a few minutes on two cores. Its figures are synthetic: they show only that all parts work.

run: demo
threads: 1
precision: float32      # At this width it is the faster one.
demo: {train: 3000, val: 40, test: 40}
tuning: {source: train, dialogs: 20, dense_dialogs: 10}

image_stream: {width: 64, heads: 2, feed_forward: 64, co_width: 64, co_heads: 2}
span_head: {hidden: 32, hidden_on_heads: 32, feature_size: 8, mention_weight: 1}
label_shards: 2
score_shards: 1
dense_val_rounds: labelled
extra_models: [mb_jc_shared]
text_encoders: {spanbert: null}
pcr_weights: [0, 0.3, 1]

# The model starts from nothing, and masking at the paper's strength would slow its learning.
base: &ranker
  epochs: 30
  batch_size: 32
  encoder_rate: 1e-3
  head_rate: 3e-3
  floor_rate: 0
  adam_epsilon: 1e-8    # Torch's default, which this schedule was chosen with.
  dropout: 0
  masked_tokens: 0.02
  masked_weight: 0.02
  validations: 2
  validation_rounds: 60

m_s: &resolver {epochs: 12, batch_size: 16, encoder_rate: 1e-3, head_rate: 3e-3, dropout: 0, validations: 2}
m_l: {<<: *resolver, epochs: 3}
text_resolver: {<<: *resolver, epochs: 4}
joint: {<<: *ranker, epochs: 3, encoder_rate: 7e-4, pcr_weight: 0.3}
joint_shared: {<<: *ranker, epochs: 3, batch_size: 16, wrong_answers: 15}
dense: &dense
  epochs: 1
  schedule_epochs: 1
  batch_size: 2
  encoder_rate: 1e-4
  floor_rate: 0
  dropout: 0
  validations: 2
  fit_scale: true

vd_bert_grounded: {<<: *ranker, epochs: 2, masked_regions: 0}
vd_bert_nsp: {<<: *ranker, epochs: 1, masked_tokens: 0, masked_regions: 0}
vd_bert_generative: {<<: *resolver, epochs: 8, batch_size: 32, encoder_rate: 3e-3, validation_rounds: 60}
vd_bert_dense: *dense

extract_shards: 1
vlm: {max_train_dialogs: 600}
vlm_resolver: {<<: *resolver, epochs: 4}
vlm_ranking: &vlm {epochs: 4, batch_size: 8, encoder_rate: 3e-3, head_rate: 3e-3, validations: 1, validation_rounds: 60}
vlm_joint: {<<: *vlm, epochs: 2, start: vlm, encoder_rate: 1e-3, pcr_weight: 0.3}
vlm_dense: *dense
