"""NVIDIA and AMD GPUs, through their driver APIs. HIP's mirrors CUDA's, so the two share all but a few calls."""
