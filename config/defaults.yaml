# Every setting, at the paper's value if it has one. A run lays exactly one config over this file.

run: paper          # Results go to results/RUN.
seeds: [0]          # Tables give the mean over these. Each trains every model again.
precision: auto     # auto, float32 or bfloat16. auto is bfloat16 where the hardware has it.
threads: 8          # The most cores that one model's job takes.
gpu: true           # false: use no GPU, and ask a cluster for none.
processes: 1        # That share a training job's batches, each with a GPU of its own if there are any.
save_minutes: 15    # How often training saves its state.
activation_memory_gb: null  # For a training micro-batch. null: from a GPU's free memory; 4 on a CPU.
changed_code: refuse    # If other code made a trained model: refuse to run, `keep` it, or `rebuild`.

# ---- Data

demo: null          # Or {train: N, val: N, test: N}: generate so many dialogs and an encoder.
data_dir: resources/data    # Only read. A file that it lacks is fetched from `urls`.
dialogs: null               # Or {train: FILE, val: FILE, test: FILE}: your own JSON Lines, in place of VisDial.
visdial: v1.0               # Or v0.9, for VD-BERT's two tables.
features: visdial_image_feats.lmdb/data.mdb     # A file or a list; `extract`; or `none`.
images: []                  # Directories or zips. Case studies show them, and `extract` reads them:
detector: facebook/detr-resnet-50   # with this image encoder, by default from the official zips,
extract_shards: 16          # in so many jobs.
evalai: null                # A directory with EvalAI's result file NAME.json for any submission.
vispro_split: origin        # `origin`: by each dialog's VisDial split. `file`: by VisPro's files.

max_dialogs:        # null: all.
  train: null
  dense: null       # Of train's dialogs, those with dense labels.
  val: null
  test: null
  vispro: null      # Of each VisPro split.

tuning:             # The fixed dialogs that the ranking models' checkpoints are chosen on.
  source: train     # A slice of `train`, which is not trained on, or of `val`, which is not reported.
  dialogs: 500
  dense_dialogs: 200    # Of these, how many have dense labels.

# ---- Models

encoder: google-bert/bert-base-uncased      # A BERT-family or ModernBERT model: a Hub id or a directory.
checkpoint: null    # A released ViLBERT file to use as `base`. null: train `base` from `encoder`.
checkpoint_config: null     # Its config, if that is not the published one.
scoring: per_candidate      # Or `shared`: a round's candidates share one encoding of the context.

image_stream:       # Added to `encoder`, unless features is `none`.
  width: 1024       # The hidden size,
  heads: 8          # the attention heads
  feed_forward: 1024    # and the intermediate size.
  co_width: 1024    # The same for co-attention.
  co_heads: 8
  layers: null      # Co-attention comes before so many of the last text layers. null: half.

span_head:
  hidden: 1000
  hidden_on_heads: 512      # When it reads chosen heads, as in MB-JC.
  feature_size: 20
  dropout: 0.3              # In the bilinear term it is 5/3 of this.
  mention_weight: 0         # Of an added loss for finding mentions, which helps with few labels.
  spans_per_token: 0.4      # Mention pruning: the spans that are kept, as a ratio of the tokens,
  max_antecedents: 50       # and the antecedents that are scored for each.
  tune_threshold: false     # Choose the score of "no antecedent" on VisPro val. false: it is 0.

min_resolver_f1: 0.1    # A resolver with a lower F1 on VisPro val stops the run.

heads:              # MB-JC reads the heads that pass both limits. null: no limit.
  top_k: 5
  threshold: null   # On the margin of the paper's Eq. 15.
  model: base       # Or m_l: the model whose attention is measured.

label_shards: 8     # Jobs that pseudo-label VisDial.
score_shards: 4     # Jobs that score one model on one split.
history_rules: [crf_cap, crf, cap, all]     # One finetune each; the ensemble has them all. Your own: FILE.py:FUNCTION.
dense_val_rounds: all       # Or `labelled`: score the finetunes only where val has dense labels.
extra_models: []    # Models that the default target measures beside those of `main`.
resolver: null      # A trained resolver's directory or Hub id, which labels and prunes in place of m_l.
pruning_clusters: null      # Or {train: FILE, val: FILE, test: FILE}: another system's, for pruning.
models: {}          # Your variants, sweeps and ensembles, by name. See docs/experiments.md.
systems: {}         # Other systems' rank or score files, as NAME: {val: FILE, test: FILE}.

vd_bert:
  encoder: google-bert/bert-base-cased
  checkpoint: null  # The released first-stage file, to use as `vd_bert_grounded`. null: train it.
  checkpoint_config: null

vlm:                # The target `vlm`. It reads `images`, by default the official zips.
  model: HuggingFaceTB/SmolVLM-256M-Instruct    # A Hub id or a directory.
  max_train_dialogs: null   # A cap on train for these models alone.
  resolver: vlm_resolver    # Labels train and prunes the history. Or m_l, which needs ViLBERT.
  text_encoder: google-bert/bert-base-uncased   # Of `vlm_resolver`.
  in_tables: false  # true: add their rows to Tables 1, 2 and 5, and so to the default target.

# ---- Tables and figures

table_style: plain  # Of LaTeX and Markdown: one line a row. `detailed` stacks intervals and quotes in each cell.

cases:              # Figures 8 and 9.
  dialogs: []       # Ids of val dialogs. Empty: the two largest gains and the smallest.
  joint: null       # Figure 8's [BASELINE, MODEL]. null: base and MB-JC.
  pruning: null     # Figure 9's. null: base_hp_all and MB-JC's crf_cap finetune.

text_encoders:      # Table 1's text-only rows. Add your own, or leave one out with null.
  bert: google-bert/bert-base-cased
  spanbert: SpanBERT/spanbert-base-cased

pcr_weights: [0, 0.01, 0.1, 0.5, 1]     # Figure 7.
image_ablation_models: []   # Rankers that `image_ablation` scores. Empty: MB-JC.

fusion:             # Depths of rank under F, M and D, which docs/tables.md defines.
  backed: 3         # The pool has the top so many of F and of M, and S's first;
  backed_test: 10   # on test, so many. A pooled answer goes on top if it is within
  agreed: 3         # F's top so many
  confirmed: 5      # and M's top so many,
  first: 1          # or either one's top so many,
  dense: 5          # or D's top so many.

# ---- Training: AdamW. Learning rates have a linear warmup, then a linear decay to the floor.

base: &base
  epochs: 10        # In an epoch each dialog gives one round.
  schedule_epochs: null     # Schedule the learning rates for more epochs than are run.
  batch_size: 28    # Dialogs.
  encoder_rate: 2e-5    # The peak learning rate of the backbone,
  head_rate: 2e-5   # and of the span head, where there is one.
  floor_rate: 1e-5  # The minimum learning rate.
  warmup: 0.1       # A fraction of the schedule.
  weight_decay: 0.01
  adam_epsilon: 1e-6
  max_grad_norm: null   # Clip the gradient to this norm. null: no clipping.
  dropout: 0.1      # In the encoder.
  validations: 10   # Evenly spaced. The best one's weights are kept.
  validation_rounds: 1000   # Of the tuning dialogs.
  wrong_answers: 1  # Negatives for each round,
  favour_common: 0  # sampled by how often each is the ground truth in train, to this power.
  masked_tokens: 0.1
  masked_regions: 0.15
  masked_weight: 1  # Of both masked losses.

m_s: &resolver
  epochs: 10
  schedule_epochs: null
  batch_size: 4
  encoder_rate: 1e-5
  head_rate: 5e-5
  floor_rate: 1e-6
  warmup: 0.1
  weight_decay: 0.01
  adam_epsilon: 1e-6
  max_grad_norm: null
  dropout: 0.1
  validations: 10

m_l:
  <<: *resolver
  start: base       # Or m_s, to continue from its encoder and span head.

text_resolver: *resolver

joint: &joint       # MB-J and MB-JC.
  epochs: 10
  schedule_epochs: null
  batch_size: 14
  encoder_rate: 5e-6
  head_rate: 5e-5
  floor_rate: 0
  warmup: 0.1
  weight_decay: 0.01
  adam_epsilon: 1e-6
  max_grad_norm: null
  dropout: 0.1
  validations: 10
  validation_rounds: 1000
  wrong_answers: 1
  favour_common: 0
  masked_tokens: 0.1
  masked_regions: 0.15
  masked_weight: 1
  pcr_weight: 0.1
  start: base       # Or m_l, to continue from its encoder and, in MB-J, its span head.

joint_shared:       # mb_j_shared and mb_jc_shared, which are not in the paper.
  <<: *joint
  encoder_rate: 2e-5
  wrong_answers: 31
  start: base       # encoder, base, m_l, mb_j or mb_jc.
  teacher: null     # base, mb_j or mb_jc: add a distillation loss on that model's scores.
  teacher_weight: 1

dense: &dense
  epochs: 3
  schedule_epochs: 10
  batch_size: 10    # Rounds.
  encoder_rate: 1e-4
  head_rate: 1e-4
  floor_rate: 1e-5
  warmup: 0.1
  weight_decay: 0.01
  adam_epsilon: 1e-6
  max_grad_norm: null
  dropout: 0.1
  validations: 3
  loss: listnet     # Or listmle, or approx_ndcg.
  list_size: null   # The relevant options, filled at random to so many. null: all.
  fit_scale: false  # First scale the scores to suit the loss, which helps a short finetune.

vd_bert_grounded: &grounded     # Masked tokens and NSP.
  <<: *base
  epochs: 20
  batch_size: 60    # With a wrong answer each, 120 sequences.
  encoder_rate: 3e-5
  floor_rate: 0
  masked_tokens: 0.15
  masked_regions: 0

vd_bert_nsp: {<<: *grounded, epochs: 10, masked_tokens: 0}

vd_bert_generative:
  <<: *resolver
  batch_size: 120
  encoder_rate: 3e-5
  floor_rate: 0
  validation_rounds: 1000

vd_bert_dense:
  <<: *dense
  epochs: 5
  schedule_epochs: null
  batch_size: 4
  encoder_rate: 3e-5
  floor_rate: 0
  validations: 5
  list_size: 30

vlm_resolver: *resolver

vlm_ranking: &vlm   # The model `vlm`. These are not in the paper, and are untuned at its size.
  <<: *resolver
  epochs: 2         # In an epoch each dialog gives all of its rounds.
  batch_size: 16
  encoder_rate: 1e-4
  head_rate: 1e-3   # For the ranking head and the span head.
  floor_rate: 0
  warmup: 0.05
  max_grad_norm: 1
  dropout: 0        # Of the attention weights.
  validation_rounds: 1000
  wrong_answers: 15
  favour_common: 0.5
  lm_weight: 1      # Of the language-model loss on the ground truth.
  lora_rank: null   # Train LoRA adapters of this rank, for a large model. null: all decoder layers.

vlm_joint:
  <<: *vlm
  pcr_weight: 0.03
  start: vlm_zero_shot      # Or vlm. Its heads are selected on this model.

vlm_dense:
  <<: *dense
  epochs: 2
  schedule_epochs: null
  encoder_rate: 2e-5
  head_rate: 1e-4
  floor_rate: 0
  max_grad_norm: 1
  dropout: 0
  fit_scale: true
  lora_rank: null

# ---- Where the public files are

urls:
  visdial_0.9_train.zip: https://s3.amazonaws.com/visual-dialog/v0.9/visdial_0.9_train.zip
  visdial_0.9_val.zip: https://s3.amazonaws.com/visual-dialog/v0.9/visdial_0.9_val.zip
  visdial_1.0_train.zip: https://www.dropbox.com/s/ix8keeudqrd8hn8/visdial_1.0_train.zip?dl=1
  visdial_1.0_val.zip: https://www.dropbox.com/s/ibs3a0zhw74zisc/visdial_1.0_val.zip?dl=1
  visdial_1.0_test.zip: https://www.dropbox.com/s/o7mucbre2zm7i5n/visdial_1.0_test.zip?dl=1
  visdial_1.0_train_dense_sample.json: https://www.dropbox.com/s/1ajjfpepzyt3q4m/visdial_1.0_train_dense_sample.json?dl=1
  visdial_1.0_val_dense_annotations.json: https://www.dropbox.com/s/3knyk09ko4xekmc/visdial_1.0_val_dense_annotations.json?dl=1
  train.vispro.1.1.jsonlines: https://raw.githubusercontent.com/HKUST-KnowComp/Visual_PCR/master/data/train.vispro.1.1.jsonlines
  val.vispro.1.1.jsonlines: https://raw.githubusercontent.com/HKUST-KnowComp/Visual_PCR/master/data/val.vispro.1.1.jsonlines
  test.vispro.1.1.jsonlines: https://raw.githubusercontent.com/HKUST-KnowComp/Visual_PCR/master/data/test.vispro.1.1.jsonlines
  train2014.zip: http://images.cocodataset.org/zips/train2014.zip
  val2014.zip: http://images.cocodataset.org/zips/val2014.zip
  VisualDialog_val2018.zip: https://www.dropbox.com/s/twmtutniktom7tu/VisualDialog_val2018.zip?dl=1
  VisualDialog_test2018.zip: https://www.dropbox.com/s/mwlrg31hx0430mt/VisualDialog_test2018.zip?dl=1
  visdial_image_feats.lmdb/data.mdb: https://s3.amazonaws.com/visdial-bert/data/visdial_image_feats.lmdb/data.mdb
  bestmodel_no_dense_finetuning: https://s3.amazonaws.com/visdial-bert/checkpoints/bestmodel_no_dense_finetuning
