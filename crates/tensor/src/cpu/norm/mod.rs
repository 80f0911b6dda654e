//! Normalisation, softmax and cross-entropy kernels.
