# One machine. Jobs wait for free cores, memory and GPUs, and each gets GPUs of its own.
# The GPUs are those in CUDA_VISIBLE_DEVICES, or else all that nvidia-smi lists.

__use_yte__: true
__definitions__:
  - import os, shutil, subprocess
  - |
    def list_gpus():
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).split() if shutil.which(query[0]) else []

cores: all
retries: 1
keep-going: true
resources:
  gpu: ?len(list_gpus())
  mem_mb: ?os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6
default-resources:
  gpu_ids: ?repr(" ".join(list_gpus()))
