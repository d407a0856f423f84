// A target whose sources start with this file is CUDA.
