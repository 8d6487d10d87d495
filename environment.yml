# The jobs' environment under --use-conda. They import vdpcr itself from the checkout.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - filelock>=4.7
      - h5py>=3.16
      - huggingface-hub>=2.9
      - jinja2>=3.1
      - lmdb>=3.1
      - matplotlib>=3.11
      - msgspec>=0.23
      - numpy>=2.6
      - pandas>=3.1
      - peft>=0.22
      - pillow>=13.1
      - pooch>=1.9
      - pyarrow>=27.0
      - safetensors>=0.8
      - scipy>=1.18
      - tensorboard>=2.22
      - tokenizers>=0.23
      - torch==2.16.0
      - tqdm>=4.70
      - transformers>=5.27,<6
      - typer>=0.37
