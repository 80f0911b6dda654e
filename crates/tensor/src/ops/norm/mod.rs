//! Normalisation, softmax and cross-entropy.
